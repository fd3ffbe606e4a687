"""The quarantine commands."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, BinaryIO

import click

from app.config import Settings, load_settings
from app.pool import command_config, own_pool
from app.quarantine.backlog import Selection
from app.quarantine.corrections import export_line, read_corrections
from app.quarantine.replay import Replay
from app.quarantine.rows import as_text, entry_row, result_row
from app.quarantine.store import Purged, QuarantineWriter, read_backlog
from app.services import build_pipeline
from app.terminal import config_argument, printable
from workers.topics.trimming import TrimError

_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object for each entry."
)


@click.group("quarantine")
def quarantine() -> None:
    """Read quarantined records, correct them, send them on or discard them."""


def _selects_entries(command: Callable[..., None]) -> Callable[..., None]:
    """Add CONFIG and the filter options to a command, which gets Settings and a Selection."""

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
        command(load_settings(config), Selection(topic, project, user, ids or None), **options)

    return run


@quarantine.command("list")
@_json
@click.option("--content", is_flag=True, help="Also print each value as it was sent.")
@_selects_entries
def list_entries(settings: Settings, chosen: Selection, as_json: bool, content: bool) -> None:
    """Print the entries that are waiting, oldest first."""
    count = 0
    for held in filter(chosen.may_have, read_backlog(settings)):
        _print(entry_row(held, with_content=content), as_json)
        count += 1
    click.echo(f"In quarantine: {count}.", err=True)


@quarantine.command("export")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A new file, which only you can read. By default, standard output.",
)
@_selects_entries
def export(settings: Settings, chosen: Selection, output: Path | None) -> None:
    """Write the entries with their values, one JSON object a line. They stay in quarantine."""
    count = 0
    with _private_file(output) as file:
        for held in filter(chosen.has, read_backlog(settings)):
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
@_selects_entries
def replay(
    settings: Settings,
    chosen: Selection,
    as_json: bool,
    dry_run: bool,
    drop_ignored: bool,
    corrected: BinaryIO | None,
) -> None:
    """Send on the entries that have become valid. Exits with 1 if any is left."""
    corrections = read_corrections(corrected) if corrected else {}
    unmet = set(corrections)
    left: Counter[bool] = Counter()
    with own_pool(command_config(settings)) as pool:
        writer = QuarantineWriter(settings, pool)
        job = Replay(build_pipeline(settings, pool), writer, corrections, drop_ignored=drop_ignored)
        backlog = filter(chosen.may_have, read_backlog(settings))
        if corrected:
            backlog = filter(lambda held: held.id in corrections, backlog)
        for result in job.rehearse(backlog) if dry_run else job.send(backlog):
            _print(result_row(result.held, result.why_left, result.stats, dry_run=dry_run), as_json)
            left[result.why_left is not None] += 1
            unmet.discard(result.held.id)
        if not dry_run:
            _purge(writer)
    for entry_id in sorted(unmet):
        click.echo(printable(f"No selected entry has the id {entry_id[:40]}."), err=True)
    done = "Nothing was written. Ready" if dry_run else "Replayed"
    click.echo(f"{done}: {left[False]}. Left: {left[True]}.", err=True)
    sys.exit(1 if left[True] or unmet else 0)


@quarantine.command("discard")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@_selects_entries
def discard(settings: Settings, chosen: Selection, yes: bool) -> None:
    """Delete entries for good. Their senders have no copy."""
    # Only what the operator is asked about is discarded, whatever arrives meanwhile.
    found = [
        h.stored._replace(key=None, value=None) for h in read_backlog(settings) if chosen.has(h)
    ]
    if found and not yes:
        question = f"Entries to discard: {len(found)}. There is no other copy of them. Go on?"
        click.confirm(question, abort=True, err=True)
    with own_pool(command_config(settings)) as pool:
        writer = QuarantineWriter(settings, pool)
        writer.mark(found)
        _purge(writer)
    click.echo(f"Discarded: {len(found)}.", err=True)


def _purge(writer: QuarantineWriter) -> None:
    """Delete finished entries. A failure is only a warning, since they are already marked."""
    try:
        if writer.purge() is Purged.RECORDS_ONLY:
            click.echo(BYTES_MAY_STAY, err=True)
    except TrimError as error:
        click.echo(printable(f"{error}. Until then, finished entries stay in the topic."), err=True)


BYTES_MAY_STAY = (
    "The deleted entries can no longer be read, but their bytes may stay on Kafka's disks. To "
    "remove them, give the kafka.admin account DescribeConfigs and AlterConfigs on the quarantine "
    "topic."
)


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
