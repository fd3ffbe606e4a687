"""Wires the gateway into a Flask application."""

import atexit
import re
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import click
from flask import Flask, Response, request
from flask_cors import CORS

from app import auth, proxy
from app.config import ConfigError, Settings, load_settings
from app.context import EXTENSION, Services
from app.ingest.pool_config import pool_config
from app.ingest.publisher import Publisher
from app.ops import blueprint as ops
from workers.client import PoolClient
from workers.pool import Pool, PoolStartError

_CORS_REQUEST_HEADERS = [
    "Authorization",
    "Content-Encoding",
    "Content-Type",
    "Idempotency-Key",
    "RADAR-Project",
    "X-Request-Id",
]


@dataclass(slots=True)
class Inherited:
    """What gunicorn's master hands to the workers that it forks."""

    settings: Settings | None = None
    pool: Pool | None = None


inherited = Inherited()


def install(app: Flask, settings: Settings | None, pool: Pool | None) -> None:
    settings = settings or inherited.settings or announced_settings()
    pool = pool or inherited.pool
    app.config["SETTINGS"] = settings
    client = cache(pool.client) if pool else _own_pool(settings)
    app.extensions[EXTENSION] = Services(settings, Publisher(settings, client))
    # Apps do not follow redirects.
    app.url_map.strict_slashes = app.url_map.merge_slashes = False
    app.make_default_options_response = lambda: _options(app)  # type: ignore[method-assign]
    for blueprint in (auth.bp, proxy.bp, ops.bp):
        app.register_blueprint(blueprint, url_prefix=settings.server.prefix)
    if origins := settings.server.cors_origins:
        CORS(
            app,
            origins=[re.compile(re.escape(origin) + r"\Z") for origin in origins],
            allow_headers=_CORS_REQUEST_HEADERS,
            expose_headers=["Retry-After", "WWW-Authenticate", "X-Request-Id"],
            methods=["GET", "HEAD", "POST", "OPTIONS"],
            always_send=False,
            max_age=3600,
        )


def announced_settings(running: Settings | None = None) -> Settings:
    """Read the file and say what in it is ignored. A bad one ends start-up, but not a reload."""
    try:
        settings = load_settings()
    except ConfigError as error:
        if running is None:
            sys.exit(f"sluicegate: {error}")
        print(f"sluicegate: keeping the running settings: {error}", file=sys.stderr)
        return running
    for warning in settings.warnings:
        print(f"sluicegate: {warning}", file=sys.stderr)
    return settings


def _options(app: Flask) -> Response:
    adapter = app.create_url_adapter(request)
    assert adapter
    return Response(status=204, headers={"Allow": ",".join(sorted(adapter.allowed_methods()))})


def _own_pool(settings: Settings) -> Callable[[], PoolClient]:
    """Without gunicorn's master, the application starts a pool when it first needs one."""
    lock = threading.Lock()

    @cache
    def start() -> PoolClient:
        pool = Pool(pool_config(settings))
        atexit.register(pool.close)
        return pool.client()

    def client() -> PoolClient:
        with lock:
            return start()

    # Only the pool can tell whether librdkafka takes the settings, so a server asks it at once.
    command = click.get_current_context(silent=True)
    if command and command.info_name == "run":
        try:
            client()
        except PoolStartError as error:
            sys.exit(f"sluicegate: {error}")
    return client
