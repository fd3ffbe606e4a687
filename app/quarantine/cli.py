"""The quarantine commands."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, BinaryIO

import click

from app.audit import Action, by_option, confirm, reason_option, record_action
from app.blocks.format import digest_of
from app.config import load_settings
from app.pool import command_config, own_pool
from app.quarantine.backlog import Backlog, Selection
from app.quarantine.corrections import export_line, read_corrections
from app.quarantine.migration import migrate_entries
from app.quarantine.replay import Replay
from app.quarantine.rows import as_text, entry_row, result_row, summary
from app.quarantine.store import QuarantineWriter
from app.services import build_pipeline
from app.terminal import config_argument, printable, show_progress
from workers.topics.shared import QUARANTINE

_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object for each entry."
)


@click.group("quarantine")
def quarantine() -> None:
    """Read quarantined records, correct them, send them on or discard them."""


def _selects_entries(command: Callable[..., None]) -> Callable[..., None]:
    """Add CONFIG and the filter options to a command, which gets a Backlog and a Selection."""

    @config_argument
    @click.option("--topic", help="Only entries that were posted to this topic.")
    @click.option("--project", help="Only entries whose key has this projectId.")
    @click.option("--user", help="Only entries whose key has this userId.")
    @click.option("--id", "ids", multiple=True, help="Only this entry. May be repeated.")
    @wraps(command)
    def run(
        config: Path | None,
        topic: str | None,
        project: str | None,
        user: str | None,
        ids: tuple[str, ...],
        **options: Any,
    ) -> None:
        with closing(Backlog(load_settings(config), show_progress)) as backlog:
            command(backlog, Selection(topic, project, user, ids or None), **options)

    return run


@quarantine.command("list")
@_json
@click.option("--content", is_flag=True, help="Also print each value as it was sent.")
@click.option("--summary", "only_summary", is_flag=True, help="Print only the summary.")
@_selects_entries
def list_entries(
    backlog: Backlog, chosen: Selection, as_json: bool, content: bool, only_summary: bool
) -> None:
    """Print a summary by topic and field, and then the waiting entries, oldest first."""
    for line in summary(filter(chosen.has, backlog)):
        click.echo(printable(line), err=as_json)
    if not only_summary:
        count = 0
        for count, held in enumerate(filter(chosen.may_have, backlog), 1):
            if count == 1 and not as_json:
                click.echo()
            _print(entry_row(held, with_content=content), as_json)
        click.echo(f"In quarantine: {count}.", err=True)
    if backlog.old_topic:
        advice = "Run `quarantine migrate`, which says when you can delete that topic."
        click.echo(f"This includes {backlog.old_topic}, of an earlier version. {advice}", err=True)


@quarantine.command("export")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A new file, which only you can read. By default, standard output.",
)
@_selects_entries
def export(backlog: Backlog, chosen: Selection, output: Path | None) -> None:
    """Write the entries with their values, one JSON object a line. They stay in quarantine."""
    count = 0
    with _private_file(output) as file:
        for held in filter(chosen.has, backlog):
            file.write(export_line(held).encode() + b"\n")
            count += 1
    click.echo(f"Exported: {count}.", err=True)


@quarantine.command("replay")
@_json
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@click.option(
    "--drop-ignored",
    is_flag=True,
    help="Also send values with members or trailing bytes that the schema has no place for.",
)
@click.option(
    "--corrected",
    type=click.File("rb"),
    help="Only the entries in this edited export, each with the value that it has there.",
)
@reason_option
@by_option
@_selects_entries
def replay(
    backlog: Backlog,
    chosen: Selection,
    as_json: bool,
    dry_run: bool,
    drop_ignored: bool,
    corrected: BinaryIO | None,
    reason: str | None,
    by: str,
) -> None:
    """Send on the entries that have become valid. Exits with 1 if any is left."""
    corrections = read_corrections(corrected) if corrected else {}
    unmet = set(corrections)
    left: Counter[bool] = Counter()
    how = "values from an edited export" if corrected else "values by dropping unknown members"
    action = Action("correct", how + _describe(chosen), by, reason)
    entries = filter(chosen.may_have, backlog)
    if corrected:
        entries = filter(lambda held: held.id in corrections, entries)
    with own_pool(command_config(backlog.settings)) as pool:
        pipeline = build_pipeline(backlog.settings, pool)
        job = Replay(pipeline, corrections, action, drop_ignored=drop_ignored)
        for result in job.rehearse(entries) if dry_run else job.send(entries, backlog):
            _print(result_row(result.held, result.why_left, result.stats, dry_run=dry_run), as_json)
            left[result.why_left is not None] += 1
            unmet.discard(result.held.id)
    for entry_id in sorted(unmet):
        click.echo(printable(f"No selected entry has the id {entry_id[:40]}."), err=True)
    done = "Nothing was written. Ready" if dry_run else "Replayed"
    click.echo(f"{done}: {left[False]}. Left: {left[True]}.", err=True)
    sys.exit(1 if left[True] or unmet else 0)


@quarantine.command("discard")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@reason_option
@by_option
@_selects_entries
def discard(backlog: Backlog, chosen: Selection, yes: bool, reason: str | None, by: str) -> None:
    """Delete entries for good. Their senders have no copy."""
    # Only what the operator is asked about is discarded, whatever arrives meanwhile.
    if found := [held.place for held in filter(chosen.has, backlog)]:
        if not yes:
            question = f"Entries to discard: {len(found)}. There is no other copy of them. Go on?"
            reason = confirm(question, reason)
        config = command_config(backlog.settings)
        what = f"{len(found)} entries{_describe(chosen)}"
        record_action(config, Action("discard", what, by, reason))
        QuarantineWriter(config).remove(found)
    click.echo(f"Discarded: {len(found)}.", err=True)


@quarantine.command("migrate")
@config_argument
def migrate(config: Path | None) -> None:
    """Copy what waits in the topic of version 0.1 or 0.2, and say whether it can be deleted."""
    settings = load_settings(config)
    old_topic = settings.quarantine.old_topic
    if (done := migrate_entries(settings)) is None:
        click.echo(f"There is no separate topic {old_topic}, so there is nothing to migrate.")
        return
    click.echo(f"Copied to {QUARANTINE.name(settings.kafka)}: {done.copied}.")
    if done.is_in_use:
        cause = "an old gateway still writes to it. Upgrade that gateway"
    elif done.unreadable:
        cause = f"{done.unreadable} of its records are not entries. Discard them by --id"
    else:
        click.echo(
            f"Nothing waits only in {old_topic}. Once no gateway of an earlier version runs, you "
            "can delete that topic, and replace quarantine.topic by quarantine.enabled: true."
        )
        return
    raise click.ClickException(f"Keep {old_topic}, since {cause}, and migrate again.")


def _describe(chosen: Selection) -> str:
    """Say which entries were chosen, for the audit."""
    user = chosen.user and digest_of(chosen.user)
    filters = {"topic": chosen.topic, "project": chosen.project, "user": user}
    return "".join(f", {name} {value}" for name, value in filters.items() if value)


def _print(row: dict[str, Any], as_json: bool) -> None:
    click.echo(json.dumps(row) if as_json else printable(as_text(row)))


@contextmanager
def _private_file(path: Path | None) -> Iterator[BinaryIO]:
    if path is None:
        yield sys.stdout.buffer
        return
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
    except OSError as error:
        raise click.ClickException(f"{path} cannot be written: {error.strerror}") from None
