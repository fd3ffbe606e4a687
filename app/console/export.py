"""What programs and spreadsheets get: rows of JSON, and two CSV files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

from app.activity.summary import Days, Participant, rows_by_topic
from app.console.attention import Assessment, Attention, reasons_of
from app.console.wording import findings, iso_day, iso_time, sentences
from workers.telemetry.activity.format import NONE, first_kept_day

#: Excel takes a file for UTF-8 only if it has a byte order mark.
_BOM = "\ufeff"
#: A spreadsheet may take a semicolon or a tab for the separator, and so begin a cell after one.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def json_rows(attention: Attention, each: Assessment) -> Iterator[dict[str, Any]]:
    """Yield the objects that `status --json` and the console's JSON route give."""
    name, first_day = each.who.name, first_kept_day(attention.now_ms)
    for source, topic, row, concerns in each.rows():
        refusal, reasons = row.last_refusal, reasons_of(concerns)
        days = sorted(Days.of([row]).records.items())
        fields = {
            "project": name.project or None,
            "user": name.user or None,
            "source": source or None,
            "topic": topic or None,
            "state": each.states_of(concerns, row.last_measured_ms)[0],
            "attention": reasons,
            "records": row.records,
            "last_stored": iso_time(max(row.stored_ms, row.replayed_ms)),
            "last_measured": iso_time(row.last_measured_ms),
            "measured_days": {iso_day(day): count for day, count in days if day >= first_day},
            "dated_by_arrival": row.records - row.dated,
            "refusals": row.refused,
            "last_refusal": refusal
            and {
                "time": iso_time(refusal.time_ms),
                "check": refusal.check,
                "path": refusal.path,
                "message": refusal.message,
            },
            "refusals_by_check": row.refusals or {},
            "quarantined": row.quarantined,
            "stuck": "refused" in reasons,
            "issuer": name.issuer or None,
            "rehearsal": name.is_rehearsal,
            "as_of": iso_time(attention.as_of_ms),
            "warnings": attention.warnings,
        }
        if name.is_rehearsal:
            fields |= {"records": 0, "last_stored": None, "quarantined": 0}
            fields |= {"would_store": row.records, "would_quarantine": row.quarantined}
        yield fields


def participants_csv(
    attention: Attention, chosen: Iterable[Assessment], shown: range
) -> Iterator[str]:
    """One line for each participant, with their reasons and their records on each day."""
    head = ["project", "user", "issuer", "state", "last_success", "stuck_on", "check", "cause"]
    head += ["records", "quarantined", "refusals", "from", "to", "attention", "reasons"]
    yield _BOM + _cells([*head, "last_measured", "warnings", *map(iso_day, shown)]) + "\r\n"
    period, warnings = (iso_day(shown[0]), iso_day(shown[-1])), " ".join(attention.warnings)
    for each in chosen:
        who, days, found = each.who, each.who.days(), findings(each, attention.now_ms)
        why = ["", "", ""]
        if found and found[0].refusal:
            why = [each.concerns[0].topic, found[0].refusal.check, found[0].explanation.title]
        records = map(days.records.get, shown, repeat(0))
        total, _, quarantined, refusals = map(str, days.totals(shown))
        cells = [who.name.project, who.name.user, who.name.issuer, each.states[0]]
        cells += [iso_time(who.success_ms) or "", *why, total, quarantined, refusals, *period]
        cells += [" ".join(each.reasons), each.left or sentences(found)]
        cells += [iso_time(who.last_measured_ms) or "", warnings]
        yield f"{_cells(cells)},{','.join(map(str, records))}\r\n"


def days_csv(
    chosen: Iterable[Participant], shown: range, only_topic: str | None, warnings: list[str]
) -> Iterator[str]:
    """One line for each participant, topic and day, also where nothing came."""
    head = ["project", "user", "issuer", "topic", "day", "records", "dated_by_arrival"]
    yield _BOM + _cells([*head, "quarantined", "refusals", "warnings"]) + "\r\n"
    end = _cells(["", " ".join(warnings)]) + "\r\n"
    dates = [(day, iso_day(day)) for day in shown]
    for who in chosen:
        name, topics, lines = who.name, rows_by_topic(who.rows()), []
        for topic in [only_topic] if only_topic else sorted(topics) or [NONE]:
            start = _cells([name.project, name.user, name.issuer, topic])
            days = Days.of(topics.get(topic, {}).values())
            records, undated, quarantined, refusals = (counts.get for counts in days)
            lines += [
                f"{start},{date},{records(day, 0)},{undated(day, 0)},"
                f"{quarantined(day, 0)},{refusals(day, 0)}{end}"
                for day, date in dates
            ]
        yield "".join(lines)


def _cells(texts: list[str]) -> str:
    """Join texts as CSV. An apostrophe stops a spreadsheet from reading one as a formula."""
    line = io.StringIO()
    safe = (_FORMULA.sub(r"\1'", text) if _FORMULA.search(text) else text for text in texts)
    csv.writer(line).writerow(safe)
    return line.getvalue().removesuffix("\r\n")
