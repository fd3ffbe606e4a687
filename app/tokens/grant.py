"""The living refresh token of one authorisation.

A grant is named after the refresh token in the job file, not after the job or its store. So
jobs that share a token share its successors, a new token in the job file starts afresh, and no
edit to a job can overwrite the token of another grant.
"""

import hashlib
import re

import msgspec

from app.tokens.documents import text_member
from app.tokens.errors import BadConfiguration, blaming
from app.tokens.job import Job
from app.tokens.store.history import history_file
from app.tokens.store.published import Provenance, StoredRecord, read_record
from app.tokens.store.statefile import StateFile, Unreadable


class _Saved(msgspec.Struct):
    refresh_token: str


def digest(refresh_token: str) -> str:
    return hashlib.sha256(f"sluicegate grant {refresh_token}".encode()).hexdigest()[:32]


class Grant:
    """Made under the store's lock, and used under its own as well."""

    def __init__(self, job: Job) -> None:
        self._job = job
        try:
            self._published = read_record(job.layout.leaf)
        except ValueError:
            self._published = StoredRecord({}, Provenance("", ""))
        first, published_id = job.request.refresh_token, self._published.provenance.grant_id
        if first:
            self._id = digest(first)
        elif first == "" and re.fullmatch("[0-9a-f]{32}", published_id):
            # A job with no token of its own carries on with whichever grant fed its store.
            self._id = published_id
        else:
            self._id = job.layout.store_id
        self.lock_path = job.layout.grants / f"{self._id}.lock"
        self._file = StateFile(job.layout.grants / f"{self._id}.json", _Saved, job.keyring.keys)
        # The token to send next. None for a job that sends none.
        self.refresh_token: str | None = None

    @property
    def provenance(self) -> Provenance:
        return Provenance(self._id, self._job.layout.state_id if self._file.path.exists() else "")

    @property
    def token_digest(self) -> str | None:
        return digest(self.refresh_token) if self.refresh_token else None

    def load(self) -> None:
        self._file.recover()
        first = self._job.request.refresh_token
        try:
            saved = self._file.load()
        except Unreadable as error:
            if first is None:
                return
            # Falling back on the job's spent token could make the provider revoke the grant.
            raise BadConfiguration(
                f"{error}; it holds the current refresh token, so restore it or its key "
                "(as <key file>.1), or put a new refresh token in the job"
            ) from None
        if saved and self._file.needs_resealing:
            self._file.save(saved)
        if first is None:
            return
        self.refresh_token = saved.refresh_token if saved else self._inherited() or first
        if not saved and self.refresh_token not in ("", first):
            self._file.save(_Saved(self.refresh_token))

    def reserve(self) -> None:
        if self.refresh_token == "":
            raise BadConfiguration("ms.parameters: the refresh token is empty, and none is stored")
        self._file.reserve()

    def rotate(self, refresh_token: str) -> None:
        if self.refresh_token is not None:
            self.refresh_token = refresh_token
        self._file.save(_Saved(refresh_token))

    def _inherited(self) -> str | None:
        """The store's refresh token, if DIL left it for this job or our state has been lost."""
        job, provenance = self._job, self._published.provenance
        is_ours = provenance.grant_id == self._id
        if is_ours and provenance.state_id not in ("", job.layout.state_id):
            # Two copies of one grant would each go on to send what the other has spent.
            raise BadConfiguration(
                f"sluicegate.state.dir: the current refresh token for {job.layout.leaf} is not in "
                f"{job.layout.state_directory}; name the state directory that was used before"
            )
        # After our first run, a token in the job file is a new one, and wins over DIL's.
        taking_over = not (job.request.refresh_token and history_file(job).path.exists())
        left_by_dil = not provenance.grant_id and job.reads_own_refresh_token and taking_over
        token = text_member(self._published.row, "refresh_token")
        if token is None or not (is_ours or left_by_dil):
            return None
        with blaming(f"the refresh_token in {job.layout.leaf}"):
            return job.keyring.reveal(token)
