"""Sluicegate's Flask application. This module only wires the rooms together.

Importing any room runs this module, so it imports the rooms only when it is called.
"""

from collections.abc import Callable
from functools import lru_cache
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any

from flask import Flask

if TYPE_CHECKING:
    from app.config import Settings
    from app.publish.kafka import Kafka
    from app.quotas import Buckets


class _Application(Flask):
    def ensure_sync(self, func: Callable[..., Any]) -> Callable[..., Any]:
        """Flask inspects every hook and view anew for each request, to find the async ones."""
        return func if _is_sync(func) else super().ensure_sync(func)


@lru_cache(maxsize=256)
def _is_sync(func: Callable[..., Any]) -> bool:
    return not iscoroutinefunction(func)


def create_app(
    settings: "Settings | None" = None,
    kafka: "Kafka | None" = None,
    buckets: "Buckets | None" = None,
) -> Flask:
    """Read `gateway.yml` unless given settings. Without `kafka`, a pool starts at its first use.

    Applications that are given the same `buckets` count their senders' quotas together.
    """
    from app.commands import BLUEPRINTS
    from app.config import ConfigError, load_settings

    app = _Application(__name__, static_folder=None)
    for blueprint in BLUEPRINTS:
        app.register_blueprint(blueprint)
    try:
        settings = settings or load_settings()
    except ConfigError as error:
        _refuse_requests(app, str(error))
    else:
        from app.gateway import install_gateway

        install_gateway(app, settings, kafka, buckets)
    return app


def _refuse_requests(app: Flask, reason: str) -> None:
    """The commands work without a valid `gateway.yml`, so only a request can fail for it."""

    @app.before_request
    def refuse() -> tuple[dict[str, object], int]:
        app.logger.error("The gateway cannot serve: %s", reason)
        text = "The gateway's settings are not valid. Its log says why."
        body = {"error": "unavailable", "error_description": text}
        return body | {"error_code": 50003, "message": text}, 503
