"""Activity made by hand, and the way from increments into a local copy."""

import itertools
import json
import time

from app.activity.store import ActivityStore
from app.activity.summary import Selection, row_as_json
from workers.telemetry.activity.format import DAY_MS, ActivityKey, Counts, LastRefusal
from workers.telemetry.activity.totals import Totals
from workers.topics.reader import KafkaRecord

HOUR_MS = 3_600_000
MARKUP = '"><img src=x onerror=alert(1)><script>document.title="run"</script>'
FORMULA = '=HYPERLINK("http://127.0.0.1/"&A1)'
# WebDriver's names for these keys.
ENTER, DOWN, TAB = "\ue007", "\ue015", "\ue004"


def event(user, hours_ago=0, *, records=0, check=None, project="radar", **more):
    """An increment: records that were stored, or a refusal."""
    at_ms = int(time.time() * 1000 - hours_ago * HOUR_MS)
    whose = ActivityKey(
        at_ms // DAY_MS, more.get("rehearsal", False), more.get("issuer", ""), project, user
    )
    counts = Counts(records, at_ms)
    if check:
        refusal = LastRefusal(at_ms, check, more.get("path"), more.get("message", "Refused"))
        counts = Counts(refusals={check: 1}, last_refusal=refusal)
    return whose, more.get("source", "s-1"), more.get("topic", "steps"), counts


def written(totals):
    """Take the keys and values that a gateway would write now."""
    parts = list(totals.unwritten())
    totals.mark_written(whose for whose, _, _ in parts)
    return [(key, value) for _, key, value in parts]


def parts_of(increments):
    totals = Totals()
    totals.add(increments)
    return written(totals)


def load(records, store=None):
    store, offsets = store or ActivityStore(), itertools.count()
    if page := [KafkaRecord(0, next(offsets), key, value) for key, value in records]:
        store.apply(page)
    store.caught_up(time.monotonic())
    return store


def rows_in(store, *, rehearsal=False):
    participants = store.participants(Selection(silent_before_ms=0, is_rehearsal=rehearsal))
    return [row_as_json(each.name, line) for each in participants for line in store.rows(each)]


def pick(rows, *members):
    return sorted((tuple(row[member] for member in members) for row in rows), key=repr)


def status_rows(operator, *options):
    result = operator.run("status", "--json", *options)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]
