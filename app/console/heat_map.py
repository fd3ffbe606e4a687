"""A row of days as squares."""

import math
from collections.abc import Mapping
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from app.activity.summary import Day

_LEVELS = 4
_EPOCH = date(1970, 1, 1)


class Square(NamedTuple):
    #: The classes of the style sheet.
    style: str
    title: str


class Row(NamedTuple):
    squares: list[Square]
    #: What the squares show, for somebody who cannot see them.
    description: str


def heat_row(days: Mapping[int, Day], shown: range, first_day: int) -> Row:
    """Shade each day against the row's busiest, since sensors' rates differ a thousandfold."""
    known = [days[day] for day in shown if day in days]
    most = max((each.records + each.quarantined for each in known), default=0)
    squares = [_square(day, days.get(day), most, first_day) for day in shown]
    with_data = sum(bool(each.records or each.quarantined) for each in known)
    refused = sum(bool(each.refusals) for each in known)
    return Row(squares, f"Data on {with_data} of {len(shown)} days, refusals on {refused}")


def _square(day: int, counts: Day | None, most: int, first_day: int) -> Square:
    if counts is None:
        style, text = ("before", "not started") if day < first_day else ("", "nothing")
        return Square(style, f"{day_name(day)}: {text}")
    taken = counts.records + counts.quarantined
    style = f"l{math.ceil(_LEVELS * taken / most)}" if taken else "refused"
    words = [counted(counts.records, "record")]
    if counts.quarantined:
        words.append(f"{counts.quarantined:,} quarantined")
    if counts.refusals:
        words.append(counted(counts.refusals, "refusal"))
        style += " some" if taken else ""
    return Square(style, f"{day_name(day)}: {', '.join(words)}")


def axis(shown: range) -> list[str]:
    """Label today, and every week or few weeks before it."""
    step = 7 if len(shown) <= 31 else 21
    labels = [day_name(day)[4:] if (shown[-1] - day) % step == 0 else "" for day in shown]
    return [*labels[:-1], "Today"]


@lru_cache(maxsize=256)
def day_name(day: int) -> str:
    moment = date_of(day)
    return f"{moment:%a} {moment.day} {moment:%b}"


def date_of(day: int) -> date:
    return _EPOCH + timedelta(days=day)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
