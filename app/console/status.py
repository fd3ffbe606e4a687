"""What `sluicegate status` prints."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

import click
from msgspec.structs import replace

from app.activity.store import ActivityStore
from app.activity.summary import (
    DEFAULT_SILENCE,
    ActivityRow,
    Participant,
    Selection,
    ago,
    duration_ms,
    joined,
    row_as_json,
)
from app.config import Settings
from app.console.explanations import explain
from app.pool import command_config
from app.terminal import printable, show_progress
from workers.telemetry.activity.format import KEPT_DAYS, LastRefusal, stored_id
from workers.topics.follower import TopicCursor
from workers.topics.reader import KafkaRecord
from workers.topics.shared import ACTIVITY

_NUMBERS = {"RECORDS", "WOULD STORE", "QUARANTINED", "REFUSALS"}
_REHEARSAL_STATES = {"stuck": "refused", "sending": "passes"}


@dataclass(frozen=True, slots=True)
class Filter:
    project: str | None
    user: str | None
    silence_ms: int | None
    only_stuck: bool
    #: None leaves it to the output: a table shows both, and JSON what this gateway.yml is for.
    rehearsal: bool | None


class _StoreWithProgress(ActivityStore):
    def apply(self, records: list[KafkaRecord]) -> None:
        super().apply(records)
        show_progress(f"Reading {ACTIVITY.name} at offset {records[-1].offset:,}")

    def caught_up(self, as_of: float) -> None:
        super().caught_up(as_of)
        show_progress("")


def print_status(settings: Settings, wanted: Filter, *, as_json: bool) -> None:
    """Raises SharedTopicError."""
    project, user = (id_ and stored_id(id_) for id_ in (wanted.project, wanted.user))
    with closing(_StoreWithProgress(project=project, user=user)) as store:
        with closing(TopicCursor(command_config(settings), ACTIVITY.name)) as cursor:
            cursor.catch_up(store)
        report = _Report(store, wanted)
        if as_json:
            rehearsal = wanted.rehearsal
            report.print_json(settings.server.rehearsal if rehearsal is None else rehearsal)
        elif not report.print_tables():
            _explain_emptiness(settings, store)
        if store.unreadable:
            click.echo(f"Left out {store.unreadable} records in an unknown format.", err=True)


def _explain_emptiness(settings: Settings, store: ActivityStore) -> None:
    if store.offsets_read:
        click.echo("Nobody matches.")
    elif settings.records_activity:
        click.echo(f"No activity has been recorded in the last {KEPT_DAYS} days.")
    else:
        click.echo("No activity is recorded, since activity.enabled is false.")


class _Report:
    def __init__(self, store: ActivityStore, wanted: Filter) -> None:
        self._store = store
        self._wanted = wanted
        self._now_ms = time.time_ns() // 1_000_000
        states: list[Literal["stuck", "idle"]] = ["stuck"] if wanted.only_stuck else []
        silence_ms = duration_ms(DEFAULT_SILENCE)
        if wanted.silence_ms is not None:
            silence_ms = wanted.silence_ms
            states.append("idle")
        self._selection = Selection(silent_before_ms=self._now_ms - silence_ms, states=states)

    def print_json(self, is_rehearsal: bool) -> None:
        for participant in self._participants(is_rehearsal):
            rows = self._chosen(participant, self._store.rows(participant))
            objects = (row_as_json(participant.name, row) for row in rows)
            click.echo("\n".join(map(json.dumps, objects)))

    def print_tables(self) -> bool:
        """Return whether there was anything to print."""
        asked, has_printed = self._wanted.rehearsal, False
        for is_rehearsal in (False, True) if asked is None else (asked,):
            if participants := list(self._participants(is_rehearsal)):
                if is_rehearsal:
                    click.echo("\n" * has_printed + "Rehearsal: nothing below was stored.\n")
                self._print_table(participants, is_rehearsal)
                has_printed = True
        return has_printed

    def _participants(self, is_rehearsal: bool) -> Iterator[Participant]:
        return self._store.participants(replace(self._selection, is_rehearsal=is_rehearsal))

    def _chosen(self, participant: Participant, rows: list[ActivityRow]) -> list[ActivityRow]:
        is_idle = participant.success_ms < self._selection.silent_before_ms
        if self._wanted.only_stuck and not (is_idle and "idle" in self._selection.states):
            return [row for row in rows if row.is_stuck]
        return rows

    def _print_table(self, participants: list[Participant], is_rehearsal: bool) -> None:
        by_row = self._wanted.user is not None or self._wanted.only_stuck
        head = ["STATE", "PROJECT", "USER", *(["SOURCE", "TOPIC"] if by_row else [])]
        head += ["LAST SUCCESS", "WOULD STORE" if is_rehearsal else "RECORDS"]
        head += ["QUARANTINED", "REFUSALS", "LAST REFUSAL" if by_row else "STUCK ON"]
        table = [cells for each in participants for cells in self._cells(each, by_row)]
        _print_columns(head, table)
        states = [self._state(each, bool(each.stuck)) for each in participants]
        counts = ", ".join(f"{states.count(state):,} {state}" for state in dict.fromkeys(states))
        click.echo(f"\nParticipants: {counts}. Counts are for the last {KEPT_DAYS} days.")
        for check in sorted({stuck.refusal.check for each in participants for stuck in each.stuck}):
            found = explain(check)
            text = f"{printable(check)}: {found.cause} {found.cure}"
            click.echo("\n" + click.wrap_text(text, 100, subsequent_indent="  "))

    def _cells(self, participant: Participant, by_row: bool) -> Iterator[list[str]]:
        name = participant.name
        user = f"{name.user} ({name.issuer})" if name.issuer else name.user
        if not by_row:
            total, stuck = participant.total, participant.stuck
            why = f"{stuck[0].topic or '-'}: {self._refusal(stuck[0].refusal)}" if stuck else ""
            yield [
                *(self._state(participant, bool(stuck)), name.project, user),
                ago(participant.success_ms, self._now_ms),
                *(f"{n:,}" for n in (total.records, total.quarantined, total.refusals)),
                why + (f", and {len(stuck) - 1} more" if len(stuck) > 1 else ""),
            ]
            return
        for row in self._chosen(participant, joined(self._store.rows(participant))):
            counts = row.counts
            state = self._state(replace(participant, success_ms=counts.success_ms), row.is_stuck)
            # Such a row holds only refusals that came before any key was read.
            is_over = not (row.is_stuck or counts.success_ms)
            yield [
                *("" if is_over else state, name.project, user, row.source, row.topic),
                "" if is_over else ago(counts.success_ms, self._now_ms),
                *(f"{n:,}" for n in (counts.records, counts.quarantined, counts.refused)),
                self._refusal(counts.last_refusal) if counts.last_refusal else "",
            ]

    def _state(self, participant: Participant, is_stuck: bool) -> str:
        others = replace(participant, stuck=[]).state(self._selection.silent_before_ms)
        state = "stuck" if is_stuck else others
        return _REHEARSAL_STATES.get(state, state) if participant.name.is_rehearsal else state

    def _refusal(self, refusal: LastRefusal) -> str:
        where = f" at {refusal.path}" if refusal.path else ""
        return f"{refusal.check}{where}, {ago(refusal.time_ms, self._now_ms)}"


def _print_columns(head: Sequence[str], table: Sequence[Sequence[str]]) -> None:
    table_cells = [head, *([printable(cell) or "-" for cell in cells] for cells in table)]
    widths = [max(map(len, column)) for column in zip(*table_cells, strict=True)]
    for cells in table_cells:
        padded = (
            cell.rjust(width) if title in _NUMBERS else cell.ljust(width)
            for cell, width, title in zip(cells, widths, head, strict=True)
        )
        click.echo("  ".join(padded).rstrip())
