"""A row of days as squares, each shaded by how much of the usual data was measured on it."""

from collections.abc import Iterable
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

from app.activity.summary import RHYTHM_DAYS, Days, Row
from app.console.wording import counted, day_name, listed

#: The least coverage that gets each of the darker shades.
_SHADES = 0.4, 0.7, 0.85


class Square(NamedTuple):
    #: The classes of the style sheet.
    style: str
    title: str


class HeatRow(NamedTuple):
    squares: list[Square]
    #: What the squares show, for somebody who cannot see them.
    description: str


def heat_row(streams: dict[str, Iterable[Row]], shown: range, today: int) -> HeatRow:
    """Draw one row from the activity of each topic in `streams`.

    A day's coverage is the mean over the streams that came or were due on it. `today` is the first
    day that may still be incomplete.
    """
    by_topic = {topic: Days.of(rows) for topic, rows in streams.items()}
    shares = {topic: _shares(days.records, shown, today) for topic, days in by_topic.items()}
    days = Days.of(row for rows in streams.values() for row in rows)
    first_day = min((day for counts in days for day in counts), default=shown.stop)
    squares = [
        _square(day, days, {t: own[day] for t, own in shares.items() if day in own}, today)
        if day >= first_day
        else Square("before", f"{day_name(day)}: nothing yet")
        for day in shown
    ]
    with_data = sum(day in days.records for day in shown)
    return HeatRow(squares, f"Data on {with_data} of {len(shown)} days")


def _shares(records: dict[int, int], shown: range, today: int) -> dict[int, float]:
    """Return a stream's share of its usual amount, for each day on which it came or was due."""
    if not records:
        return {}
    usual = median_high([n for day, n in records.items() if day < today] or records.values())
    shares = {day: min(1.0, count / usual) for day, count in records.items()}
    if len(ordered := sorted(records)) >= RHYTHM_DAYS:
        usual_gap = median_high(later - earlier for earlier, later in pairwise(ordered))
        # Today's data may yet come, so it is missing only if the stream was due before.
        end = today + (ordered[-1] + usual_gap < today)
        for earlier, later in pairwise([*ordered, end]):
            shares.update(dict.fromkeys(range(max(earlier + usual_gap, shown.start), later), 0.0))
    return shares


def _square(day: int, days: Days, shares: dict[str, float], today: int) -> Square:
    records, undated, quarantined, refusals = (counts.get(day, 0) for counts in days)
    styles, words = [], [counted(records, "record") + (" so far" if day >= today else "")]
    if records:
        coverage = sum(shares.values()) / len(shares)
        styles.append(f"l{1 + sum(coverage >= least for least in _SHADES)}")
        words.append(f"{coverage:.0%} of the usual")
        if missing := listed(topic for topic, share in shares.items() if not share):
            words.append(f"none of {missing}")
    if undated:
        styles.append("arrival")
        words.append(f"{undated:,} dated by arrival")
    if quarantined:
        styles.append("some-held" if records else "held")
        words.append(f"{quarantined:,} quarantined")
    if refusals:
        styles.append("some-refused" if records else "all-refused")
        words.append(counted(refusals, "refusal"))
    return Square(" ".join(styles), f"{day_name(day)}: {', '.join(words)}")


def axis(shown: range) -> list[str]:
    """Label today, and every week or few weeks before it."""
    step = 7 if len(shown) <= 31 else 21
    labels = [day_name(day)[4:] if (shown[-1] - day) % step == 0 else "" for day in shown]
    return [*labels[:-1], "Today"]
