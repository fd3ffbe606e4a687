"""`python -m app.demo.gateway` is the real gateway, with two additions for a developer.

It passes `/schema/` and `/demo/` on to the demo's other services, since RADAR's apps expect all of
them at one address. And it shows what became of each post, in place of the request log.
"""

import json
import logging
import os
import threading
from functools import cache, partial

import click
import requests
from flask import Flask
from werkzeug import Request, Response
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from app.codec.binary.stored_key import key_schema_id
from app.demo.records import decode
from app.pool import command_config
from app.proxy.context import EXTENSION
from app.publish.model import Outcome
from app.server.application import Server
from app.services import Services
from app.terminal import printable
from workers.telemetry.log import REQUEST_LOGGER
from workers.topics.follower import TopicCursor


class _Display:
    """Prints what became of each post, before its reply is sent."""

    def __init__(self, services: Services) -> None:
        config, self._catalog = command_config(services.settings), services.pipeline.catalog
        self._cursor = cache(lambda topic: TopicCursor(config, topic))
        self._lock = threading.Lock()

    def show(self, outcome: Outcome) -> None:
        with self._lock:
            topic = outcome.topic or "a request"
            if refusal := outcome.refusal:
                _echo(f"refused      {topic}: {refusal.check.status} {refusal.message}")
                return
            for held in outcome.quarantined:
                _echo(f"quarantined  {topic}: {held.reason}")
            for record in self._cursor(topic).new_records() if outcome.valid_spans else ():
                key, value = map(self._as_json, (record.key, record.value))
                _echo(f"stored       {topic} {record.partition}:{record.offset} {key} {value}")

    def _as_json(self, framed: bytes | None) -> str:
        datum = framed and decode(self._catalog.by_id(key_schema_id(framed)).schema.root, framed)
        return json.dumps(datum, ensure_ascii=False)


def _echo(line: str) -> None:
    click.echo(printable(line))


def _forward(url: str, request: Request) -> Response:
    """Pass a request on to the service at `url`.

    Werkzeug's own proxy would drop a chunked body, which is how RADAR's library posts a schema.
    """
    reply = requests.request(request.method, url + request.full_path, data=request.get_data())
    return Response(reply.content, reply.status_code, content_type=reply.headers["Content-Type"])


class _DeveloperServer(Server):
    def load(self) -> Flask:
        app = super().load()
        services: Services = app.extensions[EXTENSION]
        services.pipeline.observers.append(_Display(services).show)
        REQUEST_LOGGER.setLevel(logging.WARNING)
        others = {"/schema": services.settings.registry.urls[0], "/demo": os.environ["DEMO_ROUTES"]}
        mounts = {path: Request.application(partial(_forward, url)) for path, url in others.items()}
        app.wsgi_app = DispatcherMiddleware(app.wsgi_app, mounts)  # type: ignore[method-assign]
        return app


_DeveloperServer().run()
