"""Sluicegate's Flask application. This module only wires the packages together.

Importing any of them runs this module, so it imports them only when it is called.
"""

from typing import TYPE_CHECKING

from flask import Flask

from app.errors import Reason, error_body

if TYPE_CHECKING:
    from app.config import Settings
    from app.publish.kafka import Kafka
    from app.quotas import Buckets


def create_app(
    settings: "Settings | None" = None,
    kafka: "Kafka | None" = None,
    buckets: "Buckets | None" = None,
) -> Flask:
    """Read `gateway.yml` unless given settings. Without `kafka`, a pool starts at its first use.

    Applications that are given the same `buckets` count their senders' quotas together.
    """
    from app.cli import add_commands
    from app.config import ConfigError, load_settings

    app = Flask(__name__, static_folder=None)
    add_commands(app)
    try:
        settings = settings or load_settings()
    except ConfigError as error:
        _refuse_requests(app, str(error))
    else:
        from app.proxy import install_gateway

        install_gateway(app, settings, kafka, buckets)
    return app


def _refuse_requests(app: Flask, reason: str) -> None:
    """The commands work without a valid `gateway.yml`, so only a request can fail for it."""

    @app.before_request
    def refuse() -> tuple[dict[str, object], int]:
        app.logger.error("The gateway cannot serve: %s", reason)
        text = "The gateway's settings are not valid. Its log says why."
        outage = Reason.UNAVAILABLE
        return error_body(outage.error, outage.error_code, text), outage.status
