"""The `console` command. It runs one gunicorn worker, which holds the caches and the sessions."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
from flask import Flask
from gunicorn.app.base import BaseApplication
from msgspec.structs import replace

from app.config import load_settings
from app.console.caches import LocalCaches
from app.console.web import create_console
from app.terminal import config_argument

log = logging.getLogger(__name__)

_THREADS = 8
_PROGRESS_EVERY_S = 2.0


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, fd: int, create: Callable[[], Flask]) -> None:
        self._fd, self._create = fd, create
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self._fd}",
            "worker_class": "gthread",
            "threads": _THREADS,
            "workers": 1,
            "graceful_timeout": 2,
            "loglevel": "warning",
            "limit_request_line": 8190,
            "limit_request_field_size": 32 * 1024,
            "forwarder_headers": "",
            "control_socket_disable": True,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return self._create()


@click.command("console")
@config_argument
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Overrides console.address. 0 takes a free one."
)
@click.option("--label", help="A notice for the top of every page, such as 'Staging'.")
def console(config: Path | None, port: int | None, label: str | None) -> None:
    """Serve web pages that show who needs a call, and each participant's data by day."""
    settings = load_settings(config)
    section = settings.console
    host = section.address[0]
    address = host, section.address[1] if port is None else port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise click.ClickException(
            f"The console cannot listen on {host}, port {address[1]}: {error.strerror}. "
            "Choose another with --port or console.address."
        ) from None
    port = listener.getsockname()[1]
    name = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    url = f"{section.origin or f'http://{name}:{port}'}{section.prefix}/"
    secret = None if section.has_login else secrets.token_urlsafe(32)
    if secret:
        click.echo(f"The console is at {url}?secret={secret}")
        click.echo("Anyone with this link sees every project, until the console stops.")
    else:
        click.echo(f"The console is at {url}")
    settings = replace(settings, console=replace(section, address=(host, port)))
    # This is made here, so that a worker which replaces another accepts the same cookies.
    cookie_key = secrets.token_bytes(32)

    def create() -> Flask:
        logging.basicConfig(format="sluicegate: %(message)s", level=logging.INFO)
        caches = LocalCaches(settings)
        caches.follow(partial(load_settings, config))
        threading.Thread(target=_log_progress, args=(caches,), daemon=True).start()
        return create_console(caches, secret=secret, cookie_key=cookie_key, label=label)

    _Server(listener.detach(), create).run()


def _log_progress(caches: LocalCaches) -> None:
    started_at = logged_at = time.monotonic()
    while not caches.is_loaded:
        time.sleep(0.1)
        if time.monotonic() - logged_at >= _PROGRESS_EVERY_S and not caches.errors.get("activity"):
            logged_at = time.monotonic()
            log.info("Loading activity: %d%%", caches.percent_loaded)
    log.info("The console is ready, after %.1f s", time.monotonic() - started_at)
