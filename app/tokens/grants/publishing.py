"""Saves a provider's reply, turns it into the published record, and notes how a run ended."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from app.tokens.errors import (
    BadConfiguration,
    TokenError,
    TransientFailure,
    as_storage_error,
    one_line,
)
from app.tokens.grants.ownership import job_name
from app.tokens.grants.state import JobState
from app.tokens.oauth.reply import TokenReply
from app.tokens.oauth.transport import HttpReply
from app.tokens.store.grant import Grant
from app.tokens.store.history import SUCCEEDED, UNFINISHED, Attempt, Publication, SavedReply
from app.tokens.store.published import UnreadableRecord, read_newest_record


def save_reply(state: JobState, reply: HttpReply, grant: Grant | None) -> None:
    """`grant` is the grant as the reply leaves it, or None if the reply does not change it."""
    spent = state.grant.token_digest or None
    try:
        if grant:
            # The provider may have revoked the old refresh token already, so this is our only
            # copy. Store it before any step that could fail.
            state.save_grant(grant)
    finally:
        # The history has a second copy of the grant, so write it even if the first write failed.
        state.history.pending = SavedReply(reply, state.fingerprint, spent, state.grant.serial)
        state.save_history(fed_by_grant=grant is not None)


def token_in(state: JobState, saved: SavedReply | None) -> TokenReply | None:
    """Read a saved reply, unless other credentials bought it or a newer token has overtaken it."""
    if saved is None:
        return None
    is_ours = saved.request_fingerprint == state.fingerprint or saved.reply == state.only_reply
    if is_ours and saved.serial >= state.grant.min_reply_serial:
        with suppress(TokenError):
            return state.job.reply_rules.accept(saved.reply)
    return None


def publish(state: JobState, saved: SavedReply, issued: TokenReply) -> None:
    job, history = state.job, state.history
    refresh_token = state.grant.refresh_token or None if job.request.needs_grant else None
    parameters = job.request.parameters_with(refresh_token)
    try:
        schema, row = job.record_rules.build(issued, job.master_keys, parameters, refresh_token)
    except BadConfiguration as error:
        raise BadConfiguration(
            f"{error.reason}; the reply is saved, so correct the job and run it again"
        ) from None
    is_withheld = job.record_rules.withholds_refresh_token and state.grant.refresh_token
    if is_withheld and not job.master_keys.keys:
        state.warnings.append(
            "writer.file.permissions: other users can read the store and the job has no "
            "encrypt.key.loc, so the refresh token is left out of the record"
        )
    provenance = state.provenance(issued.token.expires_at_epoch_s)
    state.file_digest = state.store.publish(schema, row, provenance)
    history.published = Publication(
        saved, job_name(job.path), state.file_digest, state.settings_fingerprint
    )
    history.pending = None
    note_outcome(state, SUCCEEDED, fed_by_grant=True)


def mark_published_as_refused(state: JobState) -> None:
    """Tell `PublishedToken` to stop serving the token. DIL's consumers cannot be told."""
    with suppress(UnreadableRecord):
        record = read_newest_record(state.job.layout.leaf)
        if record is None or record.provenance.grant_id != state.grant_id:
            return
        if not record.provenance.details.refused:
            details = replace(record.provenance.details, refused=True)
            state.store.publish(
                record.schema, record.row, replace(record.provenance, details=details)
            )


def note_outcome(
    state: JobState,
    outcome: str,
    reason: str = "",
    *,
    held_up_others: bool = False,
    fed_by_grant: bool = False,
) -> None:
    now, earlier = time.time(), state.history.attempt
    failing_since = earlier.failing_since if earlier and outcome != SUCCEEDED else None
    if outcome not in (SUCCEEDED, UNFINISHED):
        failing_since = failing_since or now
    state.history.attempt = Attempt(
        state.fingerprint,
        now,
        outcome,
        one_line(reason),
        failing_since,
        state.grant_id,
        held_up_others,
    )
    state.save_history(fed_by_grant=fed_by_grant)


@contextmanager
def noting_failure(state: JobState) -> Iterator[None]:
    try:
        with as_storage_error():
            yield
    except TokenError as error:
        held_up = isinstance(error, TransientFailure) and (error.unanswered or error.rate_limited)
        # If this write fails too, the first failure is still the one to report.
        with suppress(OSError):
            note_outcome(state, error.label, error.reason, held_up_others=held_up)
        raise
