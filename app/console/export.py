"""A project's participants by days, as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

from app.activity.summary import Day, Participant, iso_time
from app.console.explanations import explain
from app.console.heat_map import date_of

_HEAD = ["project", "user", "issuer", "state", "last_success", "stuck_on", "check", "cause"]
_NOTHING = Day()
#: A spreadsheet may take a semicolon or a tab for the separator, and so begin a cell after one.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def participants_csv(participants: Iterable[Participant], shown: range, silent_ms: int) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*_HEAD, "records", "quarantined", "refusals", *map(date_of, shown)])
    for each in participants:
        days = [each.days.get(day, _NOTHING) for day in shown]
        records = [day.records for day in days]
        why = ["", "", ""]
        if each.stuck:
            check = each.stuck[0].refusal.check
            why = [each.stuck[0].topic, check, explain(check).title]
        texts = [each.name.project, each.name.user, each.name.issuer, each.state(silent_ms)]
        texts += [iso_time(each.success_ms) or "", *why]
        totals = sum(records), sum(d.quarantined for d in days), sum(d.refusals for d in days)
        writer.writerow([*map(_as_text, texts), *totals, *records])
    # Excel takes a file for UTF-8 only if it has a byte order mark.
    return text.getvalue().encode("utf-8-sig")


def _as_text(cell: str) -> str:
    """An apostrophe stops a spreadsheet from reading a formula."""
    return _FORMULA.sub(r"\1'", cell) if _FORMULA.search(cell) else cell
