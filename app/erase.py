"""The command that removes one participant from everything that Sluicegate itself keeps."""

import sys
from datetime import UTC, datetime
from pathlib import Path

import click

from app.activity.erase import erase_activity
from app.cli import one_line_failures
from app.config import Settings, load_settings
from app.pool import command_config, own_pool
from app.quarantine.backlog import Selection
from app.quarantine.cli import BYTES_MAY_STAY
from app.quarantine.store import Purged, QuarantineWriter, read_backlog
from app.terminal import config_argument, printable

_NOT_TOUCHED = (
    "Not touched: the records in the data topics, blocks, the gateways' logs, exported files and "
    "backups. Unless the user is blocked, their next post is recorded again."
)


@click.command("erase")
@config_argument
@click.option("--user", required=True, help="The participant's userId.")
@click.option("--issuer", help="For another provider's user: its issuer. --user is the subject.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
def erase(config: Path | None, user: str, issuer: str | None, yes: bool) -> None:
    """Remove one participant from quarantine and from the recorded activity.

    Exits with 1 if anything of theirs may be left there.
    """
    if not user:
        raise click.UsageError("--user is empty.")
    chosen = Selection(user=user, provider=issuer)
    settings = load_settings(config)
    if not yes:
        entries = sum(map(chosen.has, read_backlog(settings))) if settings.quarantine.topic else 0
        rows = erase_activity(command_config(settings), user, issuer, dry_run=True).rows
        found = f"{user!r} has quarantine entries: {entries}, activity rows: {rows}"
        question = f"{found}. There is no other copy of them. Erase them?"
        click.confirm(printable(question), abort=True, err=True)
    is_complete = True
    # If erasing fails in one topic, the participant is still erased from the other.
    for step in (_erase_quarantine, _erase_activity):
        try:
            with one_line_failures():
                is_complete &= step(settings, chosen)
        except click.ClickException as failure:
            failure.show()
            is_complete = False
    click.echo(_NOT_TOUCHED)
    sys.exit(0 if is_complete else 1)


def _erase_quarantine(settings: Settings, chosen: Selection) -> bool:
    if settings.quarantine.topic is None:
        click.echo("Quarantine is off.")
        return True
    found, unreadable = [], 0
    for held in read_backlog(settings):
        if chosen.has(held):
            found.append(held.stored._replace(key=None, value=None))
        unreadable += held.defect is not None
    with own_pool(command_config(settings)) as pool:
        writer = QuarantineWriter(settings, pool)
        writer.mark(found)
        click.echo(f"Quarantine entries erased: {len(found)}.")
        purged = writer.purge(everywhere=True)
    notes = {
        Purged.FILES: "Their bytes leave Kafka's disks at its next retention check, which with the "
        "default log.retention.check.interval.ms and file.delete.delay.ms is within 6 minutes.",
        Purged.RECORDS_ONLY: f"{BYTES_MAY_STAY} Then erase again.",
        Purged.UNSUPPORTED: "The embedded broker has their bytes in memory until it stops.",
    }
    if purged in notes:
        click.echo(notes[purged])
    if unreadable:
        click.echo(
            f"Left, since nobody can tell whose they are: {unreadable}. See quarantine list."
        )
    return not unreadable and purged is not Purged.RECORDS_ONLY


def _erase_activity(settings: Settings, chosen: Selection) -> bool:
    assert chosen.user
    erased = erase_activity(command_config(settings), chosen.user, chosen.provider)
    click.echo(f"Activity rows erased: {erased.rows}.")
    if erased.gone_by_epoch_s is None:
        click.echo(
            "When their bytes leave Kafka's disks is not known: the activity topic does not show "
            "that it is compacted within a max.compaction.lag.ms."
        )
    elif erased.rows:
        moment = datetime.fromtimestamp(erased.gone_by_epoch_s, UTC)
        click.echo(
            f"Their bytes will have left Kafka's disks by {moment:%Y-%m-%d %H:%M} UTC, if a "
            "gateway runs until then."
        )
    if erased.unreadable:
        click.echo(f"Left, since another version wrote them: {erased.unreadable}.")
    return not erased.unreadable
