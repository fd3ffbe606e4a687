"""The `sluicegate` command, whose subcommands also run as `flask X` in a checkout.

A subcommand's module is imported only when that subcommand is used. This keeps `--help` and the
token commands quick, since they load none of the gateway.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

import click
from flask import Flask

from app import tokens
from app.errors import CheckFailed
from app.terminal import CommandFailed, printable


class LazyCommand(click.Command):
    """Stands in a group for the command `name` of `module`, and imports it when it is used."""

    def __init__(self, name: str, module: str, summary: str) -> None:
        super().__init__(name, help=summary)
        self._target = f"{module}:{name}"

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        # A group runs the command that the returned context belongs to, which is the real one.
        command: click.Command = resolve_name(self._target)
        context = command.make_context(*args, **kwargs)
        context.with_resource(one_line_failures())
        return context


_OPERATOR_COMMANDS = (
    LazyCommand("audit", "app.audit", "Show who blocked, erased, discarded or corrected."),
    LazyCommand("block", "app.blocks.cli", "Stop a sender on every gateway."),
    LazyCommand("check", "app.check.cli", "Try the settings, Kafka, schemas and key sources."),
    LazyCommand("console", "app.console.server", "Serve the call list as web pages."),
    LazyCommand("digest", "app.console.digest", "Send each project's staff the day's call list."),
    LazyCommand("erase", "app.erase", "Remove a participant from quarantine and activity."),
    LazyCommand("quarantine", "app.quarantine.cli", "List, export, replay or discard records."),
    LazyCommand("status", "app.console.status", "Show who needs a call, and why."),
)


@click.group(
    commands=[
        LazyCommand("serve", "app.server.cli", "Run the gateway."),
        LazyCommand("demo", "app.demo.tour", "Run both jobs on embedded services."),
        *_OPERATOR_COMMANDS,
        *tokens.bp.cli.commands.values(),
    ]
)
@click.version_option(package_name="sluicegate")
def main() -> None:
    """An authorizing Avro gateway into Kafka, and a keeper of OAuth2 tokens."""


def add_commands(app: Flask) -> None:
    """Make the operator's commands and the token job available as `flask X`."""
    app.register_blueprint(tokens.bp)
    for command in _OPERATOR_COMMANDS:
        app.cli.add_command(command)


@contextmanager
def one_line_failures() -> Iterator[None]:
    """Report an expected failure as one line, with exit code 1. A bug keeps its traceback."""
    try:
        yield
    except Exception as error:
        if isinstance(error, _expected_failures()):
            # A failure of a shared topic can also name the rights that are missing.
            text = getattr(error, "with_advice", str(error))
            raise click.ClickException(printable(text)) from None
        raise


def _expected_failures() -> tuple[type[Exception], ...]:
    """These are imported only after a failure, because `--help` and the token job need none."""
    from app.config import ConfigError
    from workers.messages import PoolError, PoolStartError
    from workers.topics.shared import SharedTopicError

    return CheckFailed, CommandFailed, ConfigError, PoolError, PoolStartError, SharedTopicError
