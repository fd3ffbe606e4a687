"""Puts times, counts and the reasons for a call into plain words."""

from collections.abc import Iterable
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from app.console.attention import Assessment, Concern, Reason
from app.console.explanations import OTHER_REASONS, Explanation, explain
from app.terminal import utc_text
from workers.telemetry.activity.format import DAY_MS, KEPT_DAYS, LastRefusal

LABELS: dict[Reason, str] = {
    "refused": "Refused",
    "quarantined": "In quarantine",
    "wrong_clock": "Wrong clock",
    "stopped": "Stopped",
    "never_sent": "Never sent",
}
_EPOCH = date(1970, 1, 1)
_MAX_TOPICS = 3


class Finding(NamedTuple):
    """The concerns that share a reason, a device and a cause.

    `device` and `topics` hold text from senders, which must be escaped wherever it is shown.
    """

    reason: Reason
    device: str
    topics: str
    fact: str
    explanation: Explanation
    refusal: LastRefusal | None

    def __str__(self) -> str:
        parts = LABELS[self.reason], self.device, self.topics, self.fact
        return ": ".join(filter(None, parts))


def findings(each: Assessment, now_ms: int) -> list[Finding]:
    groups: dict[tuple[Reason, str, str | None], list[Concern]] = {}
    for concern in each.concerns:
        # A refusal that came before the key was read is put down to the topic's usual device.
        usual = (stream.source for stream in each.who.streams if stream.topic == concern.topic)
        check = concern.refusal.check if concern.refusal else None
        name = concern.reason, concern.source or next(usual, ""), check
        groups.setdefault(name, []).append(concern)
    found = []
    for (reason, source, check), group in groups.items():
        last = max(group, key=lambda concern: concern.time_ms)
        fact = _fact(last, sum(concern.records for concern in group), now_ms)
        topics = listed(concern.topic for concern in group)
        words = explain(check) if check else OTHER_REASONS[reason]
        found.append(Finding(reason, device_name(each, source), topics, fact, words, last.refusal))
    return found


def sentences(found: list[Finding]) -> str:
    return ". ".join(map(str, found))


def _fact(last: Concern, records: int, now_ms: int) -> str:
    when = ago(last.time_ms, now_ms)
    if last.refusal:
        return f"{explain(last.refusal.check).title}, last refused {when}"
    if last.reason == "quarantined":
        return f"{counted(records, 'record')} set aside, the last {when}"
    if last.reason == "wrong_clock":
        return f"Its latest records are dated {utc_text(last.time_ms / 1000)[:10]}"
    if last.reason == "stopped":
        return f"Last measured {when}" if last.time_ms else "No record has a possible date"
    fact = "Nothing has come" if last.source else "No device is paired, and nothing has come"
    if last.time_ms < now_ms - KEPT_DAYS * DAY_MS:
        return f"{fact} in the {KEPT_DAYS} days that are kept"
    return f"{fact} since enrolment {when}"


def details(refusal: LastRefusal) -> str:
    where = f" ({refusal.path})" if refusal.path and refusal.path not in refusal.message else ""
    return f"{refusal.check}, {iso_time(refusal.time_ms)}: {refusal.message}{where}"


def device_name(each: Assessment, source: str) -> str:
    """Give the roster's name for the device, and its id if that is needed to tell it apart."""
    names = (
        {id_: device.name for id_, device in each.subject.devices.items()} if each.subject else {}
    )
    if not (name := names.get(source)):
        return source
    return name if list(names.values()).count(name) == 1 else f"{name} ({source})"


def listed(names: Iterable[str]) -> str:
    known = sorted(set(filter(None, names)))
    more = f" and {len(known) - _MAX_TOPICS} more" if len(known) > _MAX_TOPICS else ""
    return ", ".join(known[:_MAX_TOPICS]) + more


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def iso_time(time_ms: int) -> str | None:
    return utc_text(time_ms // 1000) if time_ms else None


def ago(time_ms: int, now_ms: int) -> str:
    if not time_ms:
        return "never"
    minutes = (now_ms - time_ms) // 60_000
    if minutes < 1:
        return "just now"
    if minutes < 60:
        return f"{minutes} min ago"
    if (days := minutes // (24 * 60)) < 2:
        return f"{minutes // 60} h ago"
    return f"{days} days ago" if days < 2 * 365 else f"{days // 365} years ago"


@lru_cache(maxsize=1024)
def iso_day(day: int) -> str:
    return (_EPOCH + timedelta(days=day)).isoformat()


@lru_cache(maxsize=256)
def day_name(day: int) -> str:
    moment = _EPOCH + timedelta(days=day)
    return f"{moment:%a} {moment.day} {moment:%b}"
