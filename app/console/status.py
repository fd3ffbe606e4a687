"""The `status` command."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from app.config import load_settings
from app.config.console import duration_ms
from app.console.attention import DEFAULT_SILENCE, Assessment, Attention, State, reasons_of
from app.console.caches import LocalCaches
from app.console.explanations import explain
from app.console.export import json_rows
from app.console.wording import ago, findings, sentences
from app.terminal import config_argument, printable
from workers.telemetry.activity.format import KEPT_DAYS, LastRefusal, stored_id

_NUMBERS = {"RECORDS", "WOULD STORE", "QUARANTINED", "REFUSALS"}
_REHEARSAL_STATES = {"stuck": "refused", "sending": "passes"}


@dataclass(frozen=True, slots=True)
class Filter:
    project: str | None
    user: str | None
    silence_ms: int | None
    only_stuck: bool
    only_attention: bool

    def has(self, each: Assessment) -> bool:
        """With `--attention`, the time of `--silent` only says when a stream has stopped."""
        is_stuck = self.only_stuck and "stuck" in each.states
        if self.only_attention:
            return is_stuck if self.only_stuck else each.needs_call
        has_no_state = self.silence_ms is None and not self.only_stuck
        return has_no_state or is_stuck or self._has_as_silent(each)

    def has_every_row(self, each: Assessment) -> bool:
        """`--stuck` keeps only the refused rows, unless `--silent` also chooses the participant."""
        return not self.only_stuck or self._has_as_silent(each)

    def _has_as_silent(self, each: Assessment) -> bool:
        return self.silence_ms is not None and "silent" in each.states


@click.command("status")
@config_argument
@click.option("--project", help="Only this project.")
@click.option("--user", help="Only this user, with a row for each source and topic.")
@click.option("--attention", is_flag=True, help="Only participants who need a call.")
@click.option(
    "--silent",
    metavar="TIME",
    help="Only participants who, or some of whose data, went silent this long ago, such as 24h.",
)
@click.option(
    "--stuck", is_flag=True, help="Only uploads that are being refused. With --silent, either."
)
@click.option(
    "--rehearsal/--no-rehearsal",
    default=None,
    help="Only what rehearsing gateways saw, or only real traffic.",
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print one JSON object for each project, user, source and topic.",
)
def status(
    config: Path | None,
    project: str | None,
    user: str | None,
    attention: bool,
    silent: str | None,
    stuck: bool,
    rehearsal: bool | None,
    as_json: bool,
) -> None:
    """Show whose data is arriving, and who needs a call and why."""
    try:
        silence_ms = None if silent is None else duration_ms(silent)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--silent") from None
    wanted = Filter(project, user, silence_ms, stuck, attention)
    caches = LocalCaches(load_settings(config), project and stored_id(project))
    caches.read_once()
    # Without the option, a table shows both kinds, and JSON the one that this gateway.yml is for.
    own_kind = caches.settings.server.rehearsal if rehearsal is None else rehearsal
    kinds = [own_kind] if as_json or rehearsal is not None else [False, True]
    has_printed = False
    for is_rehearsal in kinds:
        report = _Report(caches, wanted, is_rehearsal)
        if as_json:
            report.print_json()
        elif report.chosen:
            if is_rehearsal:
                click.echo("\n" * has_printed + "Rehearsal: nothing below was stored.\n")
            report.print_table()
            has_printed = True
        if report.chosen or is_rehearsal == own_kind:
            for warning in report.attention.warnings:
                click.echo(f"Warning: {warning}", err=True)
    caches.print_errors()
    if not (as_json or has_printed):
        click.echo(_why_empty(caches, wanted))


def _why_empty(caches: LocalCaches, wanted: Filter) -> str:
    if caches.activity.participants or caches.roster or wanted.project:
        return "Nobody matches."
    if caches.settings.records_activity:
        return f"No activity has been recorded in the last {KEPT_DAYS} days."
    return "No activity is recorded, since activity.enabled is false."


class _Report:
    def __init__(self, caches: LocalCaches, wanted: Filter, is_rehearsal: bool) -> None:
        silence_ms = (
            duration_ms(DEFAULT_SILENCE) if wanted.silence_ms is None else wanted.silence_ms
        )
        self.attention = attention = Attention(caches, silence_ms, is_rehearsal=is_rehearsal)
        self._wanted = wanted
        project, user = (id_ and stored_id(id_) for id_ in (wanted.project, wanted.user))
        projects = [name for name in attention.projects if project in (None, name)]
        self.chosen = [
            e for name in projects for e in attention.assess(name, user) if wanted.has(e)
        ]

    def print_json(self) -> None:
        for each in self.chosen:
            rows = json_rows(self.attention, each)
            kept = (
                rows if self._wanted.has_every_row(each) else (row for row in rows if row["stuck"])
            )
            click.echo("\n".join(map(json.dumps, kept)))

    def print_table(self) -> None:
        by_row = self._wanted.user is not None or self._wanted.only_stuck
        head = ["STATE", "PROJECT", "USER", *(["SOURCE", "TOPIC"] if by_row else [])]
        head += ["LAST SUCCESS", "LAST MEASURED"]
        head += ["WOULD STORE" if self.attention.is_rehearsal else "RECORDS", "QUARANTINED"]
        head += ["REFUSALS", "ATTENTION", *(["LAST REFUSAL"] if by_row else [])]
        cells = self._row_cells if by_row else self._participant_cells
        _print_columns(head, [line for each in self.chosen for line in cells(each)])
        states = Counter(self._state(each.states) for each in self.chosen)
        counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
        click.echo(f"\nParticipants: {counts}. Counts are for the last {KEPT_DAYS} days.")
        checks = {c.refusal.check for each in self.chosen for c in each.concerns if c.refusal}
        for check in sorted(checks):
            text = f"{printable(check)}: {explain(check).cause} {explain(check).cure}"
            click.echo("\n" + click.wrap_text(text, 100, subsequent_indent="  "))

    def _participant_cells(self, each: Assessment) -> Iterator[list[str]]:
        who, now_ms = each.who, self.attention.now_ms
        days = who.days()
        totals = who.records, sum(days.quarantined.values()), sum(days.refusals.values())
        yield [
            *(self._state(each.states), *_ids(each)),
            *(ago(who.success_ms, now_ms), ago(who.last_measured_ms, now_ms)),
            *(f"{count:,}" for count in totals),
            each.left or sentences(findings(each, now_ms)),
        ]

    def _row_cells(self, each: Assessment) -> Iterator[list[str]]:
        now_ms = self.attention.now_ms
        for source, topic, row, concerns in each.rows():
            if self._wanted.has_every_row(each) or "refused" in reasons_of(concerns):
                yield [
                    self._state(each.states_of(concerns, row.last_measured_ms)),
                    *(*_ids(each), source, topic),
                    *(ago(row.success_ms, now_ms), ago(row.last_measured_ms, now_ms)),
                    *(f"{count:,}" for count in (row.records, row.quarantined, row.refused)),
                    each.left or " ".join(reasons_of(concerns)),
                    _refusal(row.last_refusal, now_ms) if row.last_refusal else "",
                ]

    def _state(self, states: list[State]) -> str:
        state = states[0]
        return _REHEARSAL_STATES.get(state, state) if self.attention.is_rehearsal else state


def _ids(each: Assessment) -> tuple[str, str]:
    name = each.who.name
    return name.project, f"{name.user} ({name.issuer})" if name.issuer else name.user


def _refusal(refusal: LastRefusal, now_ms: int) -> str:
    where = f" at {refusal.path}" if refusal.path else ""
    return f"{refusal.check}{where}, {ago(refusal.time_ms, now_ms)}"


def _print_columns(head: Sequence[str], table: Sequence[Sequence[str]]) -> None:
    table_cells = [head, *([printable(cell) or "-" for cell in cells] for cells in table)]
    widths = [max(map(len, column)) for column in zip(*table_cells, strict=True)]
    for cells in table_cells:
        padded = (
            cell.rjust(width) if title in _NUMBERS else cell.ljust(width)
            for cell, width, title in zip(cells, widths, head, strict=True)
        )
        click.echo("  ".join(padded).rstrip())
