"""The `block` commands."""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from app.blocks.format import KINDS, Block
from app.blocks.store import add_block, read_blocks, remove_block
from app.config import load_settings
from app.pool import command_config
from app.terminal import config_argument, printable
from workers.messages import PoolConfig
from workers.topics.shared import RIGHTS, SharedTopicError

_MAX_TEXT_CHARS = 1000
_LAST_SECOND_OF_9999 = 253_402_300_799
_HELP = {
    "user": "A token's subject, or a key's userId.",
    "source": "One of a token's sources, or a key's sourceId.",
    "project": "One of a token's projects, or a key's projectId.",
    "client": "The application to which a token was issued.",
}


def _text(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> str | None:
    # click would keep only the last of several, and the operator would believe all were blocked.
    if len(given) > 1:
        raise click.BadParameter("give it once")
    for text in given:
        if not text.strip() or len(text) > _MAX_TEXT_CHARS:
            raise click.BadParameter(f"it must have 1 to {_MAX_TEXT_CHARS} characters")
        if any("\ud800" <= char <= "\udfff" for char in text):
            raise click.BadParameter("it is not UTF-8")
    return given[0] if given else None


def _time(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    """Parse a time. It is rounded up, because a token's `iat` has only whole seconds."""
    if text is None:
        return None
    if text.strip().lower() == "now":
        return math.ceil(time.time())
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise click.BadParameter("give now, or a time with its zone, such as 2026-03-01T14:30Z")
    if not 0 <= moment.timestamp() <= time.time() + 60:
        raise click.BadParameter("it must be in the past, or it would stop the next login too")
    return math.ceil(moment.timestamp())


def _id_options(command: Callable[..., None]) -> Callable[..., None]:
    for kind in reversed(KINDS):
        option = click.option(
            f"--{kind}", metavar="ID", multiple=True, callback=_text, help=_HELP[kind]
        )
        command = option(command)
    return command


@click.group("block")
def block() -> None:
    """Stop a sender on every gateway."""


@block.command()
@config_argument
@_id_options
@click.option("--reason", required=True, multiple=True, callback=_text, help="For other operators.")
@click.option(
    "--issued-before",
    metavar="TIME",
    is_flag=False,
    flag_value="now",
    callback=_time,
    help="Stop only tokens issued before this: now, or a time such as 2026-03-01T14:30Z.",
)
def add(config: Path | None, reason: str, issued_before: int | None, **ids: str | None) -> None:
    """Block one user, source, project or client."""
    added = Block(*_one_of(ids), reason, int(time.time()), issued_before)
    with _kafka(config) as kafka:
        add_block(kafka, added)
    # Wait for the rounded-up cutoff to pass, so that a login after this command is not blocked.
    time.sleep(min(1, max(0, (issued_before or 0) - time.time())))
    click.echo(f"Blocked {_describe(added)}. Every gateway refuses it within 2 s.")


@block.command()
@config_argument
@_id_options
def remove(config: Path | None, **ids: str | None) -> None:
    """Lift a block."""
    kind, id_ = _one_of(ids)
    with _kafka(config) as kafka:
        remove_block(kafka, kind, id_)
    click.echo(f"Removed the block on {kind} {_quoted(id_)}.")


@block.command("list")
@config_argument
@_id_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each block.")
def list_blocks(config: Path | None, as_json: bool, **ids: str | None) -> None:
    """Print the blocks, oldest first: all of them, or those on the given ids."""
    with _kafka(config) as kafka:
        blocks = read_blocks(kafka)
    if any(ids.values()):
        blocks = [each for each in blocks if ids[each.kind] == each.id]
    for each in blocks:
        line = f"{_iso(each.added_at_epoch_s)}  {_describe(each)}: {printable(each.reason)}"
        click.echo(json.dumps(_row(each)) if as_json else line)
    click.echo(f"Blocks: {len(blocks)}.", err=True)


def _one_of(ids: dict[str, str | None]) -> tuple[str, str]:
    given = [(kind, id_) for kind, id_ in ids.items() if id_ is not None]
    if len(given) != 1:
        raise click.UsageError("Give exactly one of --user, --source, --project and --client.")
    return given[0]


def _row(block: Block) -> dict[str, Any]:
    before = block.issued_before_epoch_s
    return {
        "kind": block.kind,
        "id": block.id,
        "reason": block.reason,
        "added_at": _iso(block.added_at_epoch_s),
        "issued_before": None if before is None else _iso(before),
    }


def _describe(block: Block) -> str:
    named, before = f"{block.kind} {_quoted(block.id)}", block.issued_before_epoch_s
    return named if before is None else f"{named} for tokens issued before {_iso(before)}"


def _quoted(id_: str) -> str:
    return printable(json.dumps(id_, ensure_ascii=False))


def _iso(epoch_s: int) -> str:
    moment = datetime.fromtimestamp(min(max(0, epoch_s), _LAST_SECOND_OF_9999), UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


@contextmanager
def _kafka(config: Path | None) -> Iterator[PoolConfig]:
    """Yield the settings for Kafka, and name the missing rights if Kafka refuses the account."""
    try:
        yield command_config(load_settings(config))
    except SharedTopicError as error:
        advice = f" {RIGHTS}." if error.denied else ""
        raise click.ClickException(printable(f"{error}.{advice}")) from None
