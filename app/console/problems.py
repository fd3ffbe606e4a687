"""A project's refusals and quarantine, grouped by cause so that a bad app release stands out."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from app.activity.summary import Name
from app.console.attention import Assessment, Attention
from app.console.explanations import OTHER_REASONS, Explanation, explain
from app.quarantine.rows import without_positions


@dataclass(slots=True)
class Cause:
    is_quarantine: bool
    explanation: Explanation
    #: The check or the field at fault, for whoever has to mend it.
    detail: str
    #: Whether it still goes on, for each participant.
    participants: dict[Name, bool] = field(default_factory=dict)
    topics: set[str] = field(default_factory=set)
    records: int = 0
    last_ms: int = 0

    @property
    def affected(self) -> list[Name]:
        return [name for name, goes_on in self.participants.items() if goes_on]

    def add(self, name: Name, topic: str, time_ms: int, *, goes_on: bool) -> None:
        self.participants[name] = goes_on or self.participants.get(name, False)
        self.topics.add(topic)
        self.last_ms = max(self.last_ms, time_ms)


def causes(attention: Attention, everybody: Iterable[Assessment], since_ms: int) -> list[Cause]:
    """List what goes on, and the refusals since a time. What affects most people comes first."""
    found: dict[tuple[bool, str], Cause] = {}

    def cause(is_quarantine: bool, explanation: Explanation, detail: str) -> Cause:
        name = is_quarantine, detail
        return found.get(name) or found.setdefault(name, Cause(is_quarantine, explanation, detail))

    for each in everybody:
        name = each.who.name
        current = {(c.source, c.topic) for c in each.concerns if c.reason == "refused"}
        for refused in each.who.refusals:
            refusal, goes_on = refused.refusal, (refused.source, refused.topic) in current
            if goes_on or refusal.time_ms >= since_ms:
                where = f" at {without_positions(refusal.path)}" if refusal.path else ""
                own = cause(False, explain(refusal.check), refusal.check + where)
                own.add(name, refused.topic, refusal.time_ms, goes_on=goes_on)
        for waiting in attention.quarantine.get(name, ()):
            own = cause(True, OTHER_REASONS["quarantined"], waiting.reason)
            own.add(name, waiting.topic, waiting.last_ms, goes_on=True)
            own.records += waiting.count
    return sorted(found.values(), key=lambda each: (-len(each.affected), -each.last_ms))
