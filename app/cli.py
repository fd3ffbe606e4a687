"""The `sluicegate` command."""

import os
from pathlib import Path

import click
from flask.cli import ScriptInfo

from app import create_app
from app.commands import BLUEPRINTS
from app.terminal import config_argument


@click.group(context_settings={"obj": ScriptInfo(create_app=create_app)})
@click.version_option(package_name="sluicegate")
def main() -> None:
    """An authorizing Avro gateway into Kafka, and a keeper of OAuth2 tokens."""


@main.command()
@config_argument
def serve(config: Path | None) -> None:
    """Run the gateway.

    CONFIG defaults to $GATEWAY_CONFIG, ./gateway.yml, then /etc/radar-gateway/gateway.yml.
    """
    from workers.pool.launcher import module_command

    command, environ = module_command("app.server")
    os.execve(command[0], command, environ | ({"GATEWAY_CONFIG": str(config)} if config else {}))


@main.command()
@click.option("--once", is_flag=True, help="Exit after the round trip.")
@click.option("--port", default=8090, show_default=True, type=click.IntRange(1, 65535))
def demo(once: bool, port: int) -> None:
    """Run both jobs on an embedded broker, registry and token issuer."""
    from app.demo.tour import run_demo

    run_demo(port, once=once)


for blueprint in BLUEPRINTS:
    for command in blueprint.cli.commands.values():
        main.add_command(command)
