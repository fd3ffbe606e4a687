"""The one rule for who needs a call. The pages, CSV, JSON, `status` and the digest all use it."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from statistics import median_low
from typing import Literal, TypeAlias, get_args

from msgspec import Struct

from app.activity.summary import OVER_AFTER_MS, Name, Participant, Row, Stream, each_row
from app.config.console import NEVER
from app.console.caches import LocalCaches
from app.errors import Reason as Check
from app.roster.format import Device, Roster, Subject
from app.terminal import utc_text
from workers.telemetry.activity.format import ALIVE_S, DAY_MS, NONE, LastRefusal

Reason: TypeAlias = Literal["refused", "quarantined", "wrong_clock", "stopped", "never_sent"]
State: TypeAlias = Literal["left", "stuck", "silent", "faulty", "sending", "idle"]
#: Both are in the order in which they are listed.
REASONS: tuple[Reason, ...] = get_args(Reason)
STATES: tuple[State, ...] = get_args(State)
DEFAULT_SILENCE = "24h"

_STATE_OF: dict[Reason, State] = {
    "refused": "stuck",
    "quarantined": "faulty",
    "wrong_clock": "faulty",
    "stopped": "silent",
    "never_sent": "silent",
}
_WHY_NOT_CHASED = {"DISCONTINUED": "Discontinued", "MOVED": "Moved to another project"}
#: The console or the gateways count as cut off from Kafka after this long.
_CUT_OFF_MS = 3 * ALIVE_S * 1000
#: Without a roster, a study is taken to have begun no earlier than RADAR did.
_EARLIEST_STUDY_MS = int(datetime(2016, 1, 1, tzinfo=UTC).timestamp() * 1000)


class Concern(Struct, frozen=True, gc=False):
    """One reason, for one device and topic. Either may be NONE."""

    reason: Reason
    source: str
    topic: str
    #: The time that the reason is about: of the last refusal, the last quarantined record, the
    #: wrong date, the newest record or the enrolment, in the order of `Reason`.
    time_ms: int
    refusal: LastRefusal | None = None
    records: int = 0


class Assessment(Struct, frozen=True, gc=False):
    who: Participant
    concerns: Sequence[Concern]
    #: Why the participant is not chased, if that is so.
    left: str | None
    subject: Subject | None
    #: A post or a record counts as recent from this time on.
    recent_ms: int

    @property
    def reasons(self) -> list[Reason]:
        return reasons_of(self.concerns)

    @property
    def needs_call(self) -> bool:
        """Activity that names no user, such as a connector's own, has nobody to call."""
        return bool(self.concerns and self.who.name.user)

    @property
    def states(self) -> list[State]:
        """The states that the participant's rows have. The first counts as the participant's."""
        return self.states_of(self.concerns, self.who.last_measured_ms)

    def states_of(self, concerns: Sequence[Concern], last_measured_ms: int) -> list[State]:
        if self.left:
            return ["left"]
        found = {_STATE_OF[concern.reason] for concern in concerns}
        if self.who.name.user and self.who.success_ms < self.recent_ms:
            found.add("silent")
        if not found:
            return ["sending" if last_measured_ms >= self.recent_ms else "idle"]
        return [state for state in STATES if state in found]

    def rows(self) -> list[tuple[str, str, Row, list[Concern]]]:
        """Return each source and topic with its counts and concerns. Those with concerns are first.

        Somebody with no activity and no concern gets one empty row, so that they are still listed.
        """
        rows = {(source, topic): row for source, topic, row in each_row(self.who.rows())}
        concerns: dict[tuple[str, str], list[Concern]] = {name: [] for name in rows}
        for concern in self.concerns:
            concerns.setdefault((concern.source, concern.topic), []).append(concern)
        names = sorted(concerns, key=lambda name: (not concerns[name], name)) or [(NONE, NONE)]
        return [(*name, rows.get(name) or Row(), concerns.get(name, [])) for name in names]


def reasons_of(concerns: Iterable[Concern]) -> list[Reason]:
    found = {concern.reason for concern in concerns}
    return [reason for reason in REASONS if reason in found]


class Attention:
    """Judges the local copies as they are when it is made. Use it from one thread."""

    def __init__(self, caches: LocalCaches, silence_ms: int, *, is_rehearsal: bool) -> None:
        self.caches = caches
        self.silence_ms = silence_ms
        self.is_rehearsal = is_rehearsal
        self.now_ms = time.time_ns() // 1_000_000
        #: What the reader must be told, since it may make the list wrong or incomplete.
        self.warnings: list[str] = []
        #: Everything is judged as at this time, so that nobody's state gets worse in an outage.
        self.as_of_ms = self._known_until_ms()
        self.roster = None if is_rehearsal else caches.roster
        self.blocks = caches.blocks or {}
        self.quarantine = {} if is_rehearsal else caches.quarantine
        self.expected_within_ms = cache(caches.settings.console.expected_within_ms)
        self._has_client_block = any(kind == "client" for kind, _ in self.blocks)
        self._warn_of_the_rest()
        self.projects = projects = self._everybody()
        # These are not cached methods, which would refer back to this object. That cycle would keep
        # old copies of every participant's counts in memory until the next garbage collection.
        self._usual_gaps = cache(lambda project: _usual_gaps(projects[project].values()))
        self._study_start_ms = cache(partial(_study_start_ms, self.roster))

    def _everybody(self) -> dict[str, dict[Name, Participant]]:
        """Everybody who has sent, has records in quarantine or is enrolled, by project."""
        found: dict[str, dict[Name, Participant]] = {}
        for who in list(self.caches.activity.participants.values()):
            if who.name.is_rehearsal == self.is_rehearsal:
                found.setdefault(who.name.project, {})[who.name] = who
        names = list(self.quarantine)
        for project, enrolled in self.roster.projects.items() if self.roster else ():
            found.setdefault(project, {})
            names += (Name(False, NONE, project, user) for user in enrolled.subjects)
        for name in names:
            own = found.setdefault(name.project, {})
            if name not in own and (
                name in self.quarantine or not self.caches.is_erased(name.user)
            ):
                own[name] = Participant(name)
        return dict(sorted(found.items()))

    def assess(self, project: str, user: str | None = None) -> list[Assessment]:
        """List those who need a call first, by their first reason, and those who have left last."""
        everybody = self.projects.get(project, {}).values()
        found = [self._assess(who) for who in everybody if user in (None, who.name.user)]
        return sorted(found, key=_place_in_list)

    def _assess(self, who: Participant) -> Assessment:
        enrolled = self.roster.projects.get(who.name.project) if self.roster else None
        subject = enrolled.subjects.get(who.name.user) if enrolled and not who.name.issuer else None
        left, concerns = self._why_not_chased(who, subject), []
        if not left:
            devices = subject.devices if subject else {}
            concerns = [*self._refused(who), *self._quarantined(who), *self._clocks(who, devices)]
            # A refusal or a wrong clock is the cause of the missing data, and has its own cure.
            explained = {each.topic for each in concerns if each.reason != "quarantined"}
            concerns += self._stopped(who, devices, explained)
            concerns += self._never_sent(who, subject) if subject else ()
            concerns = [each for each in concerns if not self._is_blocked("source", each.source)]
        return Assessment(who, concerns, left, subject, self.as_of_ms - self.silence_ms)

    def _why_not_chased(self, who: Participant, subject: Subject | None) -> str | None:
        _, issuer, project, user = who.name
        if self._is_blocked("user", user) or self._is_blocked("project", project):
            return "Blocked"
        if not (self.roster and project in self.roster.projects and user) or issuer:
            return None
        if self.roster.projects[project].has_ended:
            return "The project has ended"
        if subject is None:
            # The portal forgets a deleted subject. An old roster also lacks the newly enrolled.
            may_be_new = "roster" in self.caches.errors and who.last_post_ms > self.roster.read_ms
            return None if may_be_new else "Not in ManagementPortal"
        if subject.status == "ACTIVATED":
            return None
        return _WHY_NOT_CHASED.get(subject.status, "Not active in ManagementPortal")

    def _is_blocked(self, kind: str, id_: str) -> bool:
        """Whether a block stops every token. One with a time is only for a stolen token."""
        return (kind, id_) in self.blocks and self.blocks[kind, id_].cutoff == math.inf

    def _refused(self, who: Participant) -> Iterator[Concern]:
        for each in who.refusals:
            refusal = each.refusal
            # A row with no user, such as a connector's, never has a success that could end its
            # refusal, since those are counted for the participants. It ends after a day instead.
            has_lapsed = not who.name.user and refusal.time_ms < self.as_of_ms - OVER_AFTER_MS
            is_lifted = refusal.check == Check.BLOCKED and not self._has_block(who, each.source)
            if not (each.is_over or has_lapsed or is_lifted):
                yield Concern("refused", each.source, each.topic, refusal.time_ms, refusal)

    def _has_block(self, who: Participant, source: str) -> bool:
        """Whether any block remains that can have caused a refusal."""
        named = [("user", who.name.user), ("project", who.name.project)]
        named += [("source", each) for each in ([source] if source else who.sources)]
        return self._has_client_block or any(name in self.blocks for name in named)

    def _quarantined(self, who: Participant) -> Iterator[Concern]:
        for each in self.quarantine.get(who.name, ()):
            yield Concern("quarantined", each.source, each.topic, each.last_ms, records=each.count)
        # A rehearsal holds nothing, but counts what it would hold.
        for source, topic, row in each_row(who.rows()) if self.is_rehearsal else ():
            if row.quarantined:
                yield Concern(
                    "quarantined", source, topic, row.quarantined_ms, None, row.quarantined
                )

    def _clocks(self, who: Participant, devices: dict[str, Device]) -> Iterator[Concern]:
        wrong = [
            clock
            for clock in who.odd_clocks
            if not self._study_start_ms(who.name.project) <= clock.dated_ms < clock.arrived_ms
            and self._within_ms(who, clock.topic, devices.get(clock.source)) != NEVER
        ]
        # A device no longer counts once the participant has sent for a day with no such post from
        # it. Its clock has then been set, or it has been replaced.
        recent = {each.source for each in wrong if each.arrived_ms > who.success_ms - OVER_AFTER_MS}
        return (
            Concern("wrong_clock", c.source, c.topic, c.dated_ms)
            for c in wrong
            if c.source in recent
        )

    def _stopped(
        self, who: Participant, devices: dict[str, Device], explained: set[str]
    ) -> Iterator[Concern]:
        for stream in who.streams:
            age_ms = self.as_of_ms - max(stream.newest_ms, stream.quarantined_ms)
            within_ms = self._within_ms(who, stream.topic, devices.get(stream.source))
            if within_ms is None:
                is_late = age_ms > self.silence_ms and age_ms > 2 * self._gap_ms(who, stream)
            else:
                is_late = age_ms > within_ms
            if is_late and stream.topic not in explained:
                yield Concern("stopped", stream.source, stream.topic, stream.newest_ms)

    def _never_sent(self, who: Participant, subject: Subject) -> Iterator[Concern]:
        if subject.enrolled_ms > self.as_of_ms:
            return
        if not (subject.devices or who.sources or self._within_ms(who, NONE, None) == NEVER):
            yield Concern("never_sent", NONE, NONE, subject.enrolled_ms)
        # A phone that was replaced often stays assigned, so one device of each kind is enough.
        heard = {subject.devices[source] for source in who.sources if source in subject.devices}
        for source, device in subject.devices.items():
            if device not in heard:
                topics = self.roster and self.roster.topics.get(device.type_id or 0)
                if any(self._within_ms(who, topic, device) != NEVER for topic in topics or [NONE]):
                    yield Concern("never_sent", source, NONE, subject.enrolled_ms)

    def _within_ms(self, who: Participant, topic: str, device: Device | None) -> int | None:
        return self.expected_within_ms(who.name.project, topic, device.name if device else NONE)

    def _gap_ms(self, who: Participant, stream: Stream) -> float:
        """Return the stream's longest gap, or its topic's usual one if it has no rhythm yet.

        Without that, a phone that is lost on its second day would never be listed.
        """
        return DAY_MS * (stream.gap_days or self._usual_gaps(who.name.project)[stream.topic])

    def _known_until_ms(self) -> int:
        activity, known_ms = self.caches.activity, self.now_ms
        read_ms = int((activity.current_at_epoch_s or 0) * 1000)
        heard_ms = activity.heard_ms[self.is_rehearsal]
        consequence = "What came since is unknown, so everybody is judged as at that time."
        if "activity" in self.caches.errors or read_ms < known_ms - _CUT_OFF_MS:
            known_ms = read_ms
            since = utc_text(read_ms / 1000)
            self.warnings.append(f"The console has not reached Kafka since {since}. {consequence}")
        if not heard_ms:
            self.warnings.append("No gateway has reported any activity.")
        elif heard_ms < known_ms - _CUT_OFF_MS:
            known_ms = heard_ms
            since = utc_text(heard_ms / 1000)
            self.warnings.append(f"No gateway has reached Kafka since {since}. {consequence}")
        return known_ms

    def _warn_of_the_rest(self) -> None:
        errors, warn = self.caches.errors, self.warnings.append
        if "roster" in errors and self.roster:
            read_at = utc_text(self.roster.read_ms / 1000)
            warn(f"ManagementPortal cannot be read, so the roster of {read_at} is used.")
        elif "roster" in errors and not self.is_rehearsal:
            warn(
                "ManagementPortal cannot be read, and no earlier roster is known. Somebody who has "
                "left may be listed, and somebody who has never sent is missing."
            )
        if "blocks" in errors:
            warn("The blocks cannot be read, so somebody who is blocked may be listed.")
        if "quarantine" in errors:
            warn("The quarantine cannot be read, so records that wait there may be missing.")
        if self.caches.activity.unreadable:
            warn("Some activity is in a format that this version does not know, and is left out.")


def _usual_gaps(participants: Iterable[Participant]) -> dict[str, float]:
    """Each topic's median gap in days. It is infinite unless half its streams have a rhythm."""
    gaps: dict[str, list[float]] = {}
    for who in participants:
        for stream in who.streams:
            gaps.setdefault(stream.topic, []).append(stream.gap_days or math.inf)
    return {topic: median_low(each) for topic, each in gaps.items()}


def _study_start_ms(roster: Roster | None, project: str) -> int:
    enrolled = roster.projects.get(project) if roster else None
    times_ms = [each.enrolled_ms for each in enrolled.subjects.values()] if enrolled else []
    return min(filter(None, times_ms), default=_EARLIEST_STUDY_MS)


def _place_in_list(each: Assessment) -> tuple[int, str, str]:
    rank = REASONS.index(each.concerns[0].reason) if each.needs_call else len(REASONS)
    return rank + bool(each.left), each.who.name.user, each.who.name.issuer
