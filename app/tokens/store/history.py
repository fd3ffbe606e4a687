"""What a store's last runs left behind, including a second copy of its grant."""

import hmac
import os

import msgspec

from app.tokens.oauth.transport import HttpReply
from app.tokens.store.grant import Grant
from app.tokens.store.layout import Layout
from app.tokens.store.statefile import StateFile, StateKeys

SUCCEEDED = "ok"
UNFINISHED = "unfinished"


class SavedReply(msgspec.Struct, frozen=True):
    reply: HttpReply
    request_fingerprint: str
    # This is the digest of the refresh token that was sent for this reply.
    spent: str | None
    # This is the grant's serial when the reply was saved.
    serial: int = 0


class Publication(msgspec.Struct, frozen=True):
    saved: SavedReply
    job_file: str
    file_digest: str
    settings_fingerprint: str


class Attempt(msgspec.Struct, frozen=True):
    request_fingerprint: str
    at_epoch_s: float
    # This is SUCCEEDED, UNFINISHED or the label of a TokenError.
    outcome: str
    reason: str = ""
    failing_since_epoch_s: float | None = None
    grant_id: str = ""
    # The request hung or hit a rate limit, and so held up the provider's other jobs.
    held_up_others: bool = False

    @property
    def failing_since(self) -> float | None:
        has_failed = self.outcome not in (SUCCEEDED, UNFINISHED)
        return self.failing_since_epoch_s or (self.at_epoch_s if has_failed else None)


class History(msgspec.Struct):
    """Version 0.1 stored only the first four fields."""

    fingerprint_key: bytes = msgspec.field(default_factory=lambda: os.urandom(32))
    published: Publication | None = None
    # This is a reply that has not been published yet.
    pending: SavedReply | None = None
    attempt: Attempt | None = None
    # This is the job file that the store belongs to.
    job_file: str = ""
    # These two are the grant that last fed the store.
    grant_id: str = ""
    grant: Grant | None = None

    @property
    def owner(self) -> str:
        return self.job_file or (self.published.job_file if self.published else "")

    @property
    def replies(self) -> list[SavedReply]:
        """List the saved replies, newest first."""
        return [
            saved
            for saved in (self.pending, self.published.saved if self.published else None)
            if saved
        ]

    def fingerprint(self, *values: object) -> str:
        message = msgspec.json.encode(values, order="sorted")
        return hmac.digest(self.fingerprint_key, message, "sha256").hex()


def history_file(layout: Layout, keys: StateKeys) -> StateFile[History]:
    return StateFile(layout.stores / f"{layout.store_id}.json", History, keys)
