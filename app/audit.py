"""The record of who blocked, erased, discarded or corrected something, when and why.

It is kept for ever, so it names a participant or a device only by a digest of the id.
"""

import getpass
import json
import os
import secrets
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
import msgspec

from app.blocks.format import digest_of
from app.config import load_settings
from app.pool import command_config
from app.terminal import config_argument, one_text, printable, utc_text
from workers.messages import PoolConfig
from workers.topics.admin import Admin
from workers.topics.follower import all_records
from workers.topics.shared import AUDIT, TopicWriter


class Action(msgspec.Struct, frozen=True):
    action: str
    what: str
    by: str
    reason: str | None
    at: str = msgspec.field(default_factory=lambda: utc_text(time.time()))
    version: int = 1


def _login_name() -> tuple[str]:
    name = f"uid {os.getuid()}"
    # A container's user may have no name.
    with suppress(KeyError, OSError):
        name = getpass.getuser()
    return (f"{name}@{socket.gethostname()}",)


by_option = click.option(
    "--by",
    multiple=True,
    default=_login_name,
    callback=one_text,
    help="Who does this, for the audit. By default, your login and host.",
)
reason_option = click.option(
    "--reason", multiple=True, callback=one_text, help="Why, for the audit."
)


def confirm(question: str, reason: str | None) -> str | None:
    """End the command unless the operator agrees. At a terminal, also ask for a missing reason."""
    click.confirm(printable(question), abort=True, err=True)
    return click.prompt("Reason", err=True) if reason is None and sys.stdin.isatty() else reason


def record_action(config: PoolConfig, action: Action) -> None:
    """Return once Kafka has it. Raises SharedTopicError."""
    Admin(config).ensure_topic(AUDIT)
    key = secrets.token_hex(16).encode()
    TopicWriter(config, AUDIT.name(config)).write([(key, msgspec.json.encode(action))])


@click.command("audit")
@config_argument
@click.option("--about", metavar="ID", help="Only what was done to this user or source.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each action.")
def audit(config: Path | None, about: str | None, as_json: bool) -> None:
    """Print who blocked, erased, discarded or corrected something, oldest first."""
    for record in all_records(command_config(load_settings(config)), AUDIT):
        try:
            done = msgspec.json.decode(record.value or b"", type=Action)
        except (msgspec.DecodeError, UnicodeDecodeError):
            click.echo(f"The record at offset {record.offset} cannot be read.", err=True)
            continue
        if about is None or digest_of(about) in done.what:
            why = done.reason or "no reason was given"
            line = printable(f"{done.at}  {done.by}  {done.action} {done.what}: {why}")
            click.echo(json.dumps(msgspec.structs.asdict(done)) if as_json else line)
