"""The state of one grant: its current refresh token, and what is known about earlier ones.

A grant is named after the refresh token or the code in the job file. So jobs that share a token
share its successors, and no edit to a job can overwrite the token of another grant. A grant from
`token-authorize` or `token-import` is named after its store.
"""

import hashlib
import time

import msgspec
from msgspec.structs import replace

from app.tokens.oauth.consent import Consent
from app.tokens.oauth.issuer import Issuer
from app.tokens.oauth.transport import HttpReply
from app.tokens.store.layout import Layout
from app.tokens.store.statefile import StateFile, StateKeys

_MAX_SPENT = 100
_MAX_ADOPTED = 20


def digest(secret: str) -> str:
    return hashlib.sha256(f"sluicegate grant {secret}".encode()).hexdigest()[:32]


class Grant(msgspec.Struct, frozen=True, omit_defaults=True):
    """Version 0.1 stored only `refresh_token`, so every other field needs a default."""

    # This is the token to send next. It is empty if there is none.
    refresh_token: str
    # This orders the copies of a grant. It is the time in milliseconds, but it never goes back.
    serial: int = 0
    # A saved reply with a lower serial has been overtaken, and must not be published again.
    min_reply_serial: int = 0
    # These are the digests of the latest tokens that have been replaced.
    spent: tuple[str, ...] = ()
    # These are the digests of tokens found in DIL's files, which have no serial.
    adopted: tuple[str, ...] = ()
    # A file of DIL's that is older than this dates from before the grant's present line of tokens.
    since_epoch_s: float = 0
    # This is the digest of the job's authorization code, once that has been used.
    code: str = ""
    # If two tokens cannot be put in order, the less likely one is tried when the other is
    # refused. An empty one stands for the job's authorization code.
    fallback_token: str | None = None
    # This is why the provider refused the token. A refused token is not sent again.
    refusal: str = ""
    # This maps each store that the grant has fed to its job file.
    jobs: dict[str, str] = {}
    # This is None until a provider has answered, and in the state of versions 0.1 and 0.2.
    issuer: Issuer | None = None
    # These two are as the provider named them, if it has.
    account: str = ""
    scopes: tuple[str, ...] | None = None
    # If a login gave no refresh token, its reply is all there is of the grant.
    only_reply: HttpReply | None = None
    # This is true of an imported token until its first reply says whose account it is for.
    is_untried: bool = False

    def __repr__(self) -> str:
        return f"<Grant {self.serial}>"

    @property
    def token_digest(self) -> str:
        return digest(self.refresh_token) if self.refresh_token else ""

    @property
    def holds_token(self) -> bool:
        return bool(self.refresh_token or self.only_reply)

    def issued_by(self, issuer: Issuer, consent: Consent) -> "Grant":
        """Note what a reply says. A later reply often leaves out the account and the scopes."""
        scopes = self.scopes if consent.scopes is None else consent.scopes
        return replace(self, issuer=issuer, account=self.account or consent.account, scopes=scopes)

    def has_replaced(self, token: str) -> bool:
        known = (*self.spent, *self.adopted)
        return token not in (self.refresh_token, self.fallback_token) and digest(token) in known

    def knows(self, token: str) -> bool:
        return token in (self.refresh_token, self.fallback_token) or self.has_replaced(token)

    def followed_by(self, token: str, serial: int | None = None) -> "Grant":
        """Return the grant after a request has succeeded. The token may be the same as before."""
        replaced = (digest(old) for old in (self.refresh_token, self.fallback_token) if old)
        spent = [*self.spent, *(old for old in replaced if old != digest(token))]
        if serial is None:
            serial = max(self.serial + 1, int(time.time() * 1000))
        return replace(
            self,
            refresh_token=token,
            serial=serial,
            since_epoch_s=self.since_epoch_s or (self.serial or serial) / 1000,
            spent=tuple(spent[-_MAX_SPENT:]),
            fallback_token=None,
            refusal="",
            is_untried=False,
        )

    def overtaken_by(self, token: str, serial: int | None = None) -> "Grant":
        """Return the grant with a token that came from elsewhere than our last reply."""
        grant = self.followed_by(token, serial)
        return replace(
            grant, min_reply_serial=grant.serial, account="", scopes=None, only_reply=None
        )

    def with_undated(self, token: str, *, likely_newer: bool, fallback: str | None) -> "Grant":
        """Take in a token whose age is uncertain, and lose neither it nor `fallback`."""
        adopted = (*self.adopted, digest(token))[-_MAX_ADOPTED:]
        if not likely_newer:
            return replace(self, adopted=adopted, fallback_token=token)
        grant = self.overtaken_by(token)
        return replace(grant, spent=self.spent, adopted=adopted, fallback_token=fallback)

    def refused(self, reason: str) -> "Grant":
        return replace(self, refusal=reason, min_reply_serial=self.serial + 1)


def grant_file(layout: Layout, grant_id: str, keys: StateKeys) -> StateFile[Grant]:
    return StateFile(layout.grants / f"{grant_id}.json", Grant, keys)


def grant_ids(layout: Layout) -> list[str]:
    return sorted(path.stem for path in layout.grants.glob("[!.]*.json"))
