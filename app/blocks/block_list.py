"""A process's copy of the block list, and the rule that refuses what it names."""

import logging
import math
import threading
import time
from collections.abc import Collection

from app.auth.sender import Sender
from app.blocks.format import ERASED_PREFIX, KINDS, blocks_in, erased_key
from app.codec.binary.stored_key import StoredKey
from app.errors import Reason, Refused, Unavailable
from app.overload.deadline import Deadline
from app.publish.kafka import BlockSource
from app.publish.model import Submission
from app.publish.rules import Rule
from app.publish.topics import Topics
from workers.messages import Blocks
from workers.telemetry import metrics

log = logging.getLogger(__name__)

#: A copy is used for this long without Kafka's confirmation. After that, posts are refused.
MAX_AGE_S = 300.0
_NEVER = -math.inf


class BlocksUnavailable(Unavailable):
    check = Reason.BLOCKS_UNAVAILABLE

    def __init__(self, detail: str | None) -> None:
        super().__init__("The block list cannot be read. Nothing was written.")
        self.detail = detail


class BlockList:
    """One thread replaces the list as a whole, and requests read it without a lock."""

    def __init__(self, source: BlockSource) -> None:
        self._source = source
        #: For each kind and id, the time before which its tokens are stopped.
        self.cutoffs: dict[str, dict[str, float]] = {kind: {} for kind in KINDS}
        self._erased: set[bytes] = set()
        self._trusted_until = _NEVER
        self._error: str | None = None
        self._is_watching = False
        self._changed = threading.Condition()

    def watch(self) -> None:
        """Begin to fetch the list, unless that has begun."""
        with self._changed:
            if not self._is_watching:
                self._source.watch_blocks(self.update)
                self._is_watching = True

    def is_current(self) -> bool:
        return time.monotonic() < self._trusted_until

    def wait_until_current(self, deadline: Deadline) -> None:
        """Block while the list is being read for the first time. Raises BlocksUnavailable."""
        if self.is_current():
            return
        with deadline.waiting() as timeout_s, self._changed:
            self.watch()
            self._changed.wait_for(lambda: self.is_current() or self._error, timeout_s)
        if not self.is_current():
            raise BlocksUnavailable(self._error)

    def update(self, blocks: Blocks) -> None:
        if blocks.records is not None:
            cutoffs: dict[str, dict[str, float]] = {kind: {} for kind in KINDS}
            for block in blocks_in(blocks.records):
                cutoffs[block.kind][block.id] = block.cutoff
            self.cutoffs = cutoffs
            self._erased = {key for key in blocks.records if key and key.startswith(ERASED_PREFIX)}
        if blocks.confirmed_at is not None:
            self._trusted_until = blocks.confirmed_at + MAX_AGE_S
            age_s = time.monotonic() - blocks.confirmed_at
            metrics.record("blocks_confirmed_timestamp_seconds", time.time() - age_s)
        error = None if self.is_current() else blocks.error
        if error and not self._error:
            log.error("Posts are refused until the block list can be read. %s", error)
        with self._changed:
            self._error = error
            self._changed.notify_all()

    def may_be_erased(self, user: str, issuer: str) -> bool:
        """Whether this user was erased, or we cannot tell because the list is out of date."""
        return erased_key(user, issuer) in self._erased or not self.is_current()

    def check_token(self, sender: Sender) -> None:
        """Raise if the copy at hand stops this token. It never waits."""
        cutoffs, grants, issued_at = self.cutoffs, sender.grants, _issued_at(sender)
        if issued_at < cutoffs["user"].get(grants.user or "", _NEVER):
            raise Refused(Reason.BLOCKED, "The token's user is blocked")
        if issued_at < cutoffs["client"].get(sender.client_id or "", _NEVER):
            raise Refused(Reason.BLOCKED, "The token's client is blocked")
        if cutoffs["source"] and _stops(cutoffs["source"], sender.sources, issued_at, sender):
            raise Refused(Reason.BLOCKED, "The token's source is blocked")
        if cutoffs["project"]:
            projects = grants.participant_projects + grants.staff_projects
            if _stops(cutoffs["project"], projects, issued_at, sender):
                raise Refused(Reason.BLOCKED, "The token's project is blocked")


def _issued_at(sender: Sender) -> float:
    """A token that does not say when it was issued counts as older than any block."""
    issued_at = sender.issued_at_epoch_s
    return -1.0 if issued_at is None else issued_at


def _stops(
    cutoffs: dict[str, float], ids: Collection[str], issued_at: float, sender: Sender
) -> bool:
    """Whether blocks on a token's sources, or on its projects, stop the whole token.

    A block with a time is for stolen tokens, which could write under any of their ids. Any other
    leaves a token its other ids, so that a phone goes on sending when its watch is blocked.
    """
    blocked = 0
    for id_ in ids:
        if issued_at < (cutoff := cutoffs.get(id_, _NEVER)):
            if cutoff < math.inf:
                return True
            blocked += 1
    return 0 < blocked == len(ids) and not sender.grants.unrestricted


class NotBlocked(Rule):
    """Neither the token nor any id in a record's key may be blocked."""

    def __init__(self, blocks: BlockList, topics: Topics) -> None:
        self._blocks = blocks
        self._topics = topics

    def check_sender(self, submission: Submission) -> None:
        if not self._blocks.is_current():
            # If Kafka is down or refuses our login, that is the more useful thing to report.
            self._topics.cluster(submission.deadline)
            self._blocks.wait_until_current(submission.deadline)
        self._blocks.check_token(submission.sender)

    def check_key(self, submission: Submission, key: StoredKey | None) -> None:
        if key is None or key.fields is None:
            return
        sender, cutoffs = submission.sender, self._blocks.cutoffs
        if not any(cutoffs.values()):
            return
        for kind, field in (("user", "userId"), ("source", "sourceId"), ("project", "projectId")):
            id_ = key.fields.get(field, sender.default_project if kind == "project" else None)
            cutoff = cutoffs[kind].get(id_) if isinstance(id_, str) else None
            if cutoff is None:
                continue
            # A stolen phone is no reason to stop the connectors that write for its owner.
            is_suspect = not sender.is_client and kind != "user" and _issued_at(sender) < cutoff
            if cutoff == math.inf or is_suspect:
                raise Refused(Reason.BLOCKED, f"The key's {field} is blocked")
