"""Decides whose activity an outcome is.

Only two things can name a participant: a key that was authorized, and a token whose signature was
verified.
"""

import re
import time
from collections.abc import Callable, Sequence

from app.activity.dates import add_dates, measured_times
from app.auth.sender import Sender
from app.errors import Reason
from app.publish.model import Outcome, Owner
from app.publish.refusal import Refusal
from workers.telemetry.activity.format import (
    DAY_MS,
    NONE,
    ActivityKey,
    Counts,
    Increment,
    LastRefusal,
    stored_id,
)

_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
_MAX_TEXT_CHARS = 300
#: A sender who writes only for itself has at most this many keys of a batch counted apart.
_MAX_OWN_KEYS = 32


def count_outcome(
    count: Callable[[Sequence[Increment]], None],
    may_be_erased: Callable[[str, str], bool],
    is_rehearsal: bool,
    outcome: Outcome,
) -> None:
    found = increments(outcome, is_rehearsal, time.time_ns() // 1_000_000)
    if outcome.refusal:
        # An erased participant's phone goes on trying, and that must not bring them back.
        found = [each for each in found if not may_be_erased(each[0].user, each[0].issuer)]
    if found:
        count(found)


def increments(outcome: Outcome, is_rehearsal: bool, now_ms: int) -> list[Increment]:
    sender, refusal, topic = outcome.sender, outcome.refusal, outcome.topic
    if topic is None or outcome.dry_run or outcome.repeated:
        return []
    if refusal and sender and sender.is_replay:
        return []
    if refusal and refusal.check is Reason.REHEARSAL:
        refusal = None
    if refusal and not outcome.topic_exists:
        # The topic may be missing, or this web worker may not have listed it yet.
        topic = topic if sender and _TOPIC_NAME.fullmatch(topic) else NONE
    day = now_ms // DAY_MS
    if sender is None:
        # A rehearsal with the wrong keys refuses everybody, and must not look like a clean one.
        nobody = ActivityKey(day, True, NONE, NONE, NONE)
        return (
            [(nobody, NONE, topic, _refused(refusal, now_ms))] if is_rehearsal and refusal else []
        )

    if refusal:
        # What Kafka has stored of a failed batch is counted when its resend takes that over.
        counted = [(owner, _refused(refusal, now_ms)) for owner in _at_fault(outcome, sender)]
    else:
        counted = _taken(outcome, sender, now_ms)
    has_too_many_keys = len(counted) > _MAX_OWN_KEYS and not _writes_for_others(sender)
    issuer = NONE if sender.is_radar else stored_id(sender.issuer or "unknown")
    found = []
    for owner, counts in counted:
        project, user, source = _ids(Owner() if has_too_many_keys else owner, sender)
        activity_key = ActivityKey(day, is_rehearsal, issuer, stored_id(project), stored_id(user))
        found.append((activity_key, stored_id(source), topic, counts))
    return found


def _at_fault(outcome: Outcome, sender: Sender) -> list[Owner]:
    """Return whom a refusal concerns. One owner's fault is not counted against the others."""
    check, last = outcome.refusal and outcome.refusal.check, outcome.last_owner or Owner()
    # A key has been authorized before these two checks run, so its owner can be believed.
    if check in (Reason.BLOCKED, Reason.INVALID_RECORD):
        return [last]
    if check is not Reason.FORBIDDEN:
        return [tally.owner for tally in outcome.tallies] or [Owner()]
    # A forbidden key can name anybody, so it is believed only about the sender's own device.
    if last.user != sender.user:
        return [Owner()]
    is_own_project = last.project in sender.grants.participant_projects + sender.former_projects
    return [Owner(last.project if is_own_project else None, None, last.source)]


def _taken(outcome: Outcome, sender: Sender, now_ms: int) -> list[tuple[Owner, Counts]]:
    tallies, counted = outcome.tallies, []
    # The owner of repeated records is known if the batch has only one.
    repeated = outcome.repeated_records if len(tallies) == 1 else 0
    runs = [tally.runs for tally in tallies]
    each_owners_times = measured_times(runs, outcome.key_schema, outcome.value_schema)
    for tally, times in zip(tallies, each_owners_times, strict=True):
        stored = tally.records - tally.quarantined
        counts = Counts(max(0, stored - repeated), now_ms if stored else 0)
        add_dates(counts, times[repeated:], now_ms)
        if sender.is_replay:
            # A replay is no sign of life from the sender, and says nothing about their clock. All
            # its records count as dated. Otherwise those with no time would be put on the day of
            # the replay.
            counts.stored_ms, counts.clock_ms = 0, 0
            counts.replayed_ms, counts.dated = now_ms, counts.records
        elif tally.quarantined:
            counts.quarantined, counts.quarantined_ms = tally.quarantined, now_ms
        counted.append((tally.owner, counts))
    return counted


def _writes_for_others(sender: Sender) -> bool:
    return sender.is_radar and (sender.grants.unrestricted or bool(sender.grants.staff_projects))


def _ids(owner: Owner, sender: Sender) -> tuple[str | None, str | None, str | None]:
    """Take from the token what the key does not say."""
    project = owner.project or sender.default_project or next(iter(sender.former_projects), None)
    if not sender.is_radar:
        return project, sender.user, owner.source
    if owner.user is not None:
        return project, owner.user, owner.source
    # A client or a member of staff is no participant, even if one has the same name.
    if sender.is_client:
        return project, None, owner.source or sender.client_id
    is_staff = sender.staff_projects or sender.organizations or sender.is_system_admin
    if is_staff and not sender.is_participant:
        return project, None, owner.source or sender.user
    return project, sender.user, owner.source


def _refused(refusal: Refusal, now_ms: int) -> Counts:
    path = refusal.path and _short(refusal.path)
    last = LastRefusal(now_ms, refusal.check, path, _short(refusal.message))
    return Counts(refusals={refusal.check: 1}, last_refusal=last)


def _short(text: str) -> str:
    return text[:_MAX_TEXT_CHARS].encode(errors="replace").decode()
