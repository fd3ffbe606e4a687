"""Sluicegate's Flask application. This module only wires the rooms together."""

from typing import TYPE_CHECKING

import click
from flask import Flask

if TYPE_CHECKING:
    from app.config import Settings
    from workers.pool import Pool

#: The `flask` commands that need the gateway. The others start nothing of it.
_SERVING_COMMANDS = ("run", "routes", "shell")


def create_app(settings: "Settings | None" = None, pool: "Pool | None" = None) -> Flask:
    app = Flask(__name__, static_folder=None)
    command = click.get_current_context(silent=True)
    if settings or command is None or command.info_name in _SERVING_COMMANDS:
        from app import gateway

        gateway.install(app, settings, pool)
    else:
        from app import tokens
        from app.ops import cli

        app.register_blueprint(tokens.bp)
        app.register_blueprint(cli.bp)
    return app
