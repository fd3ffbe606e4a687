"""Activity made by hand, and the way from increments into a local copy."""

import itertools
import json
import time
from types import SimpleNamespace

from app.activity.store import ActivityStore
from app.config import ConsoleSettings
from app.console.attention import Attention
from app.console.export import json_rows
from workers.telemetry.activity.format import DAY_MS, ActivityKey, Counts, LastRefusal, alive_record
from workers.telemetry.activity.totals import Totals
from workers.topics.reader import KafkaRecord

HOUR_MS = 3_600_000
SECRET = "the-secret"
MARKUP = '"><img src=x onerror=alert(1)><script>document.title="run"</script>'
FORMULA = '=HYPERLINK("http://127.0.0.1/"&A1)'
LONG_TOPIC = "android_phone_relative_location"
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


def alive(*, rehearsal=False):
    """What a running gateway writes. Without it, time stands still at the last activity."""
    return alive_record(rehearsal, int(time.time() * 1000))


def load(records, store=None):
    store, offsets = store or ActivityStore(), itertools.count()
    if page := [KafkaRecord(0, next(offsets), key, value) for key, value in records]:
        store.apply(page)
    store.caught_up(time.monotonic())
    return store


def rows_in(store, *, rehearsal=False):
    """The rows of `status --json` for this activity, with no roster, blocks or quarantine."""
    others = {"errors": {}, "blocks": {}, "quarantine": {}, "roster": None}
    settings = SimpleNamespace(console=ConsoleSettings())
    caches = SimpleNamespace(activity=store, settings=settings, **others)
    attention = Attention(caches, 24 * HOUR_MS, is_rehearsal=rehearsal)
    everybody = [each for project in attention.projects for each in attention.assess(project)]
    return [row for each in everybody for row in json_rows(attention, each)]


def pick(rows, *members):
    return sorted((tuple(row[member] for member in members) for row in rows), key=repr)


def status_rows(operator, *options):
    result = operator.run("status", "--json", *options)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]
