"""What one job's history and published record show about its grant."""

from contextlib import suppress
from dataclasses import dataclass

from app.tokens.documents import text_member
from app.tokens.errors import as_config_error
from app.tokens.job import Job
from app.tokens.store.grant import Grant, grant_file
from app.tokens.store.history import History
from app.tokens.store.published import Provenance, PublishedRecord
from app.tokens.store.statefile import StateKeys, UnreadableState


@dataclass(frozen=True, slots=True)
class Evidence:
    """What one job's own store shows."""

    job: Job
    keys: StateKeys
    history: History
    # This is None if nothing is published, or if the file only repeats what the history says.
    published: PublishedRecord | None
    # These are stores of the grant that a search has found.
    more_stores: frozenset[str] = frozenset()

    @property
    def provenance(self) -> Provenance:
        return self.published.provenance if self.published else Provenance()

    def peek(self, grant_id: str) -> Grant | None:
        with suppress(UnreadableState):
            return grant_file(self.job.layout, grant_id, self.keys).load() if grant_id else None
        return None

    def matches_job(self) -> bool:
        """Whether the saved replies were bought with the job's present credentials."""
        fingerprint = self.history.fingerprint(*self.job.request.identity)
        return any(saved.request_fingerprint == fingerprint for saved in self.history.replies)


def token_in_record(job: Job, record: PublishedRecord) -> str | None:
    found = (text_member(record.row, name) for name in job.reply_rules.refresh_names)
    token = next(filter(None, found), None)
    with as_config_error(f"the refresh_token in {record.path} (delete the file if it is dead)"):
        return job.master_keys.decrypt_stored(token) if token else None
