"""What `token-status` reports. It takes no lock, writes nothing and holds no secret."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from app.tokens.errors import BY_LABEL, BadConfiguration, TokenError, TryLater, naming
from app.tokens.job import Job, load_job
from app.tokens.store.history import Attempt, History, history_file
from app.tokens.store.published import Store, store_faults
from app.tokens.store.statefile import Unreadable


@dataclass(frozen=True, slots=True)
class Status:
    store: Path
    # "valid", "expired", "unknown expiry", "outdated" or "missing".
    token: str
    expires_at_epoch_s: float | None
    attempt: Attempt | None

    @property
    def exit_code(self) -> int:
        if self.attempt and self.attempt.outcome in BY_LABEL:
            return BY_LABEL[self.attempt.outcome].exit_code
        return 0 if self.token in ("valid", "unknown expiry") else TryLater.exit_code


def read_status(job_file: Path, now_epoch_s: float) -> Status:
    with naming(job_file), store_faults():
        job = load_job(job_file)
        try:
            history = history_file(job).load() or History()
        except Unreadable as error:
            raise BadConfiguration(str(error)) from None
        token, expires_at = _token_state(job, history, now_epoch_s)
        return Status(job.layout.leaf, token, expires_at, history.attempt)


def _token_state(job: Job, history: History, now_epoch_s: float) -> tuple[str, float | None]:
    published = history.published
    if published is None or not job.layout.leaf.exists():
        return "missing", None
    if published.file_digest == Store(
        job.layout
    ).digest() and published.saved.request_fingerprint == history.request_fingerprint(job):
        with suppress(TokenError):
            expires_at = job.reply_rules.accept(published.saved.reply).token.expires_at_epoch_s
            if expires_at is None:
                return "unknown expiry", None
            return "valid" if now_epoch_s < expires_at else "expired", expires_at
    return "outdated", None
