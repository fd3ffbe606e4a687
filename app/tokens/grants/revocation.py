"""Ends a grant: revokes it at the provider (RFC 7009), and then erases it here."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from app.tokens.errors import AuthoriseAgain, BadConfiguration, TokenError, as_storage_error
from app.tokens.files import locked
from app.tokens.grants import migration
from app.tokens.grants.exchange import RunControl
from app.tokens.grants.ownership import job_name, other_job_with_account
from app.tokens.grants.refresh import Refresh, RefreshOptions
from app.tokens.grants.revocation_request import revoke_token
from app.tokens.grants.standing import is_from_elsewhere, standing_refusal
from app.tokens.grants.state import JobState, locked_state
from app.tokens.grants.status import Survey
from app.tokens.job import Job
from app.tokens.oauth.transport import HttpReply
from app.tokens.store.grant import Grant, grant_file, grant_ids
from app.tokens.store.history import history_file
from app.tokens.store.index import StoreIndex
from app.tokens.store.layout import Layout
from app.tokens.store.published import (
    PublishedStore,
    UnreadableRecord,
    prepare_directories,
    read_newest_record,
)
from app.tokens.store.statefile import StateKeys, UnreadableState, state_keys


class Revocation:
    """Nothing is erased unless its own provider has confirmed, or `local` is set.

    With `force`, the operator vouches that a grant of unknown issuer is from the job's provider.
    """

    def __init__(self, job: Job, *, local: bool, force: bool) -> None:
        self._job, self._local, self._force = job, local, force
        # These count tokens by what the provider said of them.
        self.revoked = self.already_ended = 0
        self.stores: list[Path] = []
        # These are the job's earlier grants that are left, each with the reason.
        self.failures: list[TokenError] = []
        if not (local or job.endpoints.revocation_uri):
            raise BadConfiguration(
                "sluicegate.revocation.uri: is required; if the provider has no such endpoint, "
                "revoke the grant in its own way, and erase it here with --local"
            )

    def revoke_job(self) -> None:
        """An interrupted run can be repeated, because the job's own history is erased last."""
        job = self._job
        with locked_state(job) as state:
            state.search_other_stores(StoreIndex())
            if not self._local:
                self._revoke_current(state)
            if not state.problem:
                # From here on, no run may use the grant, even if we are interrupted.
                state.save_grant(state.grant.refused("the grant was revoked with token-revoke"))
            grant_id, keys = state.grant_id, state.keys
            others = {*state.grant.jobs, *state.evidence.more_stores} - {job.layout.store_name}

        if job.layout.leaf.exists():
            self.stores.append(job.layout.leaf)
        with as_storage_error():
            for earlier_id in _earlier_grants(job, grant_id, keys):
                try:
                    self._revoke_stored(earlier_id, keys)
                except TokenError as error:
                    error.args = (f"the job's earlier grant {earlier_id} is left: {error.reason}",)
                    self.failures.append(error)
            self._erase_stores(sorted(others), grant_id, keys)
        with locked_state(job, rescues=False) as state:
            state.store.erase()
            state.grant_file.erase()
            state.history_file.erase()
            state.grant_file.lock_path.unlink()
            state.history_file.lock_path.unlink()

    def revoke_unused(self, grant_id: str) -> None:
        """Revoke a grant that `token-status` lists as unused, with this job's client and key."""
        job = self._job
        with as_storage_error():
            survey = Survey([job.path], templates=[job.path])
            unused = {grant.grant_id: grant for grant in survey.unused_grants()}
            if grant_id not in unused:
                raise BadConfiguration(
                    "--grant: is not among the unused grants that token-status lists for this "
                    "job; if the grant's last job still exists, name that one"
                )
            prepare_directories(job.layout)
            keys = state_keys(job.layout.state_directory, job.master_keys.keys, create=False)
            self._revoke_stored(grant_id, keys, is_named=True)
            self._erase_stores(unused[grant_id].store_names, grant_id, keys)

    def _revoke_current(self, state: JobState) -> None:
        if state.problem:
            raise state.problem
        self._check_issuer(state.grant, is_in_doubt=state.is_issuer_in_doubt)
        replies = [saved.reply for saved in state.history.replies]
        tokens = self._tokens_of(state.grant, replies)
        if not tokens and state.evidence.published:
            raise BadConfiguration(
                "not revoked: the state lacks the published token; restore it, or revoke the "
                "grant at the provider and then use --local"
            )
        self._send(tokens, is_refused=partial(_is_refused, state))

    def _revoke_stored(self, grant_id: str, keys: StateKeys, *, is_named: bool = False) -> None:
        job = self._job
        file = grant_file(job.layout, grant_id, keys)
        with locked(file.lock_path, job.lock_timeout_s):
            file.recover()
            grant = file.load()
            # `local` covers a grant that the operator names, and earlier ones from this provider.
            if grant and (not self._local or (is_from_elsewhere(job, grant) and not is_named)):
                grant = migration.unused_with_issuer(job, keys, grant_id, grant)
                self._check_issuer(grant, is_in_doubt=True)
                if not is_named and (other := other_job_with_account(job, keys, "", grant.account)):
                    raise BadConfiguration(
                        f"its account is now that of {other[0]}, whose grant could end with it; "
                        "revoke it with --grant after that job's"
                    )
                self._send(self._tokens_of(grant, []), is_refused=partial(bool, grant.refusal))
            file.erase()
            file.lock_path.unlink()

    def _check_issuer(self, grant: Grant, *, is_in_doubt: bool) -> None:
        """Even the client must match, as RFC 7009 answers 200 for a token that it does not know."""
        issuer, origin = grant.issuer, self._job.origin
        if issuer is None and is_in_doubt and not self._force:
            raise BadConfiguration(
                "not revoked: an earlier release stored the grant without its provider; "
                f"if it is from {origin} and for this job's client, add --force"
            )
        if issuer and issuer not in self._job.issuers:
            other = "another token URL or client of " if issuer.origin == origin else ""
            raise BadConfiguration(
                f"not revoked: the grant is from {other}{issuer.origin}, so it is not sent with "
                "this job; use a job or template with the grant's own ms.source.uri and client"
            )

    def _tokens_of(self, grant: Grant, replies: list[HttpReply]) -> dict[str, str]:
        """Map each token that must be revoked to its kind."""
        if tokens := list(filter(None, [grant.refresh_token, grant.fallback_token])):
            return dict.fromkeys(tokens, "refresh_token")
        # With no refresh token, the newest access token is all there is to revoke.
        if grant.only_reply:
            return {self._job.reply_rules.accept(grant.only_reply).token.secret: "access_token"}
        for reply in replies:
            with suppress(TokenError):
                return {self._job.reply_rules.accept(reply).token.secret: "access_token"}
        return {}

    def _send(self, tokens: dict[str, str], *, is_refused: Callable[[], bool]) -> None:
        for token, kind in tokens.items():
            if revoke_token(self._job, token, kind, is_refused=is_refused):
                self.revoked += 1
            else:
                self.already_ended += 1

    def _erase_stores(self, names: Iterable[str], grant_id: str, keys: StateKeys) -> None:
        for layout in map(self._job.layout.of_store, names):
            if _erase_other_store(self._job, layout, grant_id, keys):
                self.stores.append(layout.leaf)


def _is_refused(state: JobState) -> bool:
    """Try the job's refresh token. If it works, its successor is saved as in any run."""
    if state.job.request.needs_grant and state.grant.refresh_token and not standing_refusal(state):
        with suppress(AuthoriseAgain):
            Refresh(state, RefreshOptions(force=True)).with_request(RunControl())
    return bool(standing_refusal(state))


def _earlier_grants(job: Job, current_id: str, keys: StateKeys) -> list[str]:
    """List the grants that only this job has used, before it was given its present one."""
    only_this_job, found = {job.layout.store_name: job_name(job.path)}, []
    for grant_id in grant_ids(job.layout):
        with suppress(UnreadableState):
            grant = grant_file(job.layout, grant_id, keys).load()
            if grant and grant_id != current_id and grant.jobs == only_this_job:
                found.append(grant_id)
    return found


def _erase_other_store(job: Job, layout: Layout, grant_id: str, keys: StateKeys) -> bool:
    """Erase a store only if this grant is the one that last fed it."""
    file = history_file(layout, keys)
    with locked(file.lock_path, job.lock_timeout_s):
        fed_by = set()
        with suppress(UnreadableState):
            if history := file.load():
                fed_by.add(history.grant_id)
        with suppress(UnreadableRecord):
            if record := read_newest_record(layout.leaf):
                fed_by.add(record.provenance.grant_id)
        if is_ours := fed_by - {""} == {grant_id}:
            PublishedStore(layout).erase()
            file.erase()
        if not file.path.exists():
            file.lock_path.unlink()
    return is_ours
