"""What a store's last runs left behind. Losing it costs one request, never the grant."""

import hmac
import os

import msgspec

from app.tokens.job import Job
from app.tokens.store.statefile import StateFile
from app.tokens.transport import Reply

SUCCEEDED = "ok"
UNFINISHED = "unfinished"


class SavedReply(msgspec.Struct, frozen=True):
    reply: Reply
    request_fingerprint: str
    # The digest of the refresh token that bought this reply.
    spent: str | None


class Publication(msgspec.Struct, frozen=True):
    saved: SavedReply
    job_file: str
    file_digest: str
    settings_fingerprint: str


class Attempt(msgspec.Struct, frozen=True):
    request_fingerprint: str
    at_epoch_s: float
    # SUCCEEDED, UNFINISHED or the label of a TokenError.
    outcome: str
    reason: str = ""
    not_before_epoch_s: float = 0


class History(msgspec.Struct):
    fingerprint_key: bytes = msgspec.field(default_factory=lambda: os.urandom(32))
    published: Publication | None = None
    # A reply that has not been published yet.
    pending: SavedReply | None = None
    attempt: Attempt | None = None

    def request_fingerprint(self, job: Job) -> str:
        """Changes with the URI or the credentials in the job, but not with rotation."""
        request = job.request
        return self._fingerprint(request.method, request.uri, request.headers, request.parameters)

    def settings_fingerprint(self, job: Job) -> str:
        """Changes with anything that could change the published file."""
        return self._fingerprint(job.settings, job.keyring.keys[:1])

    def _fingerprint(self, *values: object) -> str:
        message = msgspec.json.encode(values, order="sorted")
        return hmac.digest(self.fingerprint_key, message, "sha256").hex()


def history_file(job: Job) -> StateFile[History]:
    return StateFile(job.layout.stores / f"{job.layout.store_id}.json", History, job.keyring.keys)
