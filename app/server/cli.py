"""The `serve` command."""

import os
from pathlib import Path

import click

from app.terminal import config_argument
from workers.pool.launcher import module_command


@click.command()
@config_argument
def serve(config: Path | None) -> None:
    """Run the gateway.

    CONFIG defaults to $GATEWAY_CONFIG, ./gateway.yml, then /etc/radar-gateway/gateway.yml.
    """
    command, environ = module_command("app.server")
    os.execve(command[0], command, environ | ({"GATEWAY_CONFIG": str(config)} if config else {}))
