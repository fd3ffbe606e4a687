"""The `block` commands."""

import json
import math
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from app.activity.search import SEEN_IN, is_recorded
from app.audit import Action, by_option, reason_option, record_action
from app.blocks.format import KINDS, Block, digest_of
from app.blocks.store import add_block, is_erased, read_blocks, remove_block
from app.config import load_settings
from app.pool import command_config
from app.terminal import config_argument, one_text, printable, utc_text
from workers.messages import PoolConfig
from workers.topics.shared import SharedTopicError

_HELP = {
    "user": "A token's subject, or a key's userId.",
    "source": "One of a token's sources, or a key's sourceId.",
    "project": "One of a token's projects, or a key's projectId.",
    "client": "The application to which a token was issued.",
}
_CAN_RENEW = (
    "Whoever still has the refresh token gets a new token, which passes. ManagementPortal cannot "
    "revoke one, so for its participants block the user without --issued-before."
)
_STOPS_THE_PHONE = (
    "RADAR's Android app stops uploading at the first refusal. While it holds records of this "
    "source, most of that phone's other topics are not sent either."
)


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
            f"--{kind}", metavar="ID", multiple=True, callback=one_text, help=_HELP[kind]
        )
        command = option(command)
    return command


@click.group("block")
def block() -> None:
    """Stop a sender on every gateway."""


@block.command()
@config_argument
@_id_options
@click.option(
    "--reason", required=True, multiple=True, callback=one_text, help="For other operators."
)
@by_option
@click.option(
    "--issued-before",
    metavar="TIME",
    is_flag=False,
    flag_value="now",
    callback=_time,
    help="Stop only tokens issued before this: now, or a time such as 2026-03-01T14:30Z.",
)
def add(
    config: Path | None, reason: str, by: str, issued_before: int | None, **ids: str | None
) -> None:
    """Block one user, source, project or client."""
    added = Block(*_one_of(ids), reason, int(time.time()), issued_before, by)
    kafka = command_config(load_settings(config))
    add_block(kafka, added)
    # Wait for the rounded-up cutoff to pass, so that a login after this command is not blocked.
    time.sleep(min(1, max(0, (issued_before or 0) - time.time())))
    click.echo(f"Blocked {_describe(added)}. Every gateway refuses it within 2 s.")
    if issued_before is not None:
        click.echo(_CAN_RENEW, err=True)
    elif added.kind == "source":
        click.echo(_STOPS_THE_PHONE, err=True)
    record_action(kafka, Action("block", _named_for_audit(added.kind, added.id), by, reason))
    # The activity does not say which applications' tokens were used.
    if added.kind != "client":
        _warn_if_unknown(kafka, added.kind, added.id)


@block.command()
@config_argument
@_id_options
@reason_option
@by_option
def remove(config: Path | None, reason: str | None, by: str, **ids: str | None) -> None:
    """Lift a block."""
    kind, id_ = _one_of(ids)
    kafka = command_config(load_settings(config))
    remove_block(kafka, kind, id_)
    click.echo(f"Removed the block on {kind} {_quoted(id_)}.")
    record_action(kafka, Action("unblock", _named_for_audit(kind, id_), by, reason))


@block.command("list")
@config_argument
@_id_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each block.")
def list_blocks(config: Path | None, as_json: bool, **ids: str | None) -> None:
    """Print the blocks, oldest first: all of them, or those on the given ids."""
    blocks = read_blocks(command_config(load_settings(config)))
    if any(ids.values()):
        blocks = [each for each in blocks if ids[each.kind] == each.id]
    for each in blocks:
        by = f" (by {each.added_by})" if each.added_by else ""
        line = f"{utc_text(each.added_at_epoch_s)}  {_describe(each)}: {each.reason}{by}"
        click.echo(json.dumps(_row(each)) if as_json else printable(line))
    click.echo(f"Blocks: {len(blocks)}.", err=True)


def _warn_if_unknown(kafka: PoolConfig, kind: str, id_: str) -> None:
    """The block holds by now, so a failure here is no failure of the command."""
    try:
        if not (is_recorded(kafka, kind, id_) or (kind == "user" and is_erased(kafka, id_))):
            click.echo(f"Sluicegate has never seen this {kind}, {SEEN_IN}. Check the id.", err=True)
    except SharedTopicError as error:
        click.echo(printable(f"The id could not be checked. {error}."), err=True)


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
        "added_at": utc_text(block.added_at_epoch_s),
        "added_by": block.added_by,
        "issued_before": None if before is None else utc_text(before),
    }


def _describe(block: Block) -> str:
    named, before = f"{block.kind} {_quoted(block.id)}", block.issued_before_epoch_s
    return named if before is None else f"{named} for tokens issued before {utc_text(before)}"


def _named_for_audit(kind: str, id_: str) -> str:
    return f"{kind} {digest_of(id_) if kind in ('user', 'source') else _quoted(id_)}"


def _quoted(id_: str) -> str:
    return printable(json.dumps(id_, ensure_ascii=False))
