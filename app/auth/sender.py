"""The holder of a verified token."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from app.auth import permissions
from app.auth.permissions import Grants
from app.auth.rules import MatchedRules
from app.config import Quota


@dataclass(frozen=True, slots=True)
class Sender:
    #: The same for every token of one user or client from one issuer. Printable ASCII.
    identity: str
    #: When the token stops being accepted, leeway included.
    expires_at_epoch_s: float
    grants: Grants
    issuer: str | None = None
    #: The application to which the token was issued.
    client_id: str | None = None
    #: The `jti` claim.
    token_id: str | None = None
    issued_at_epoch_s: float | None = None
    #: Whether the token stands for an application, and not for a user.
    is_client: bool = False
    #: False for the token of one of `auth.providers`, which never has RADAR's roles.
    is_radar: bool = True
    #: True while a record is replayed from quarantine. There is no token then, so this sender is
    #: made from what the entry says about the token with which the record was first sent.
    is_replay: bool = False
    is_system_admin: bool = False
    #: The projects in which it has any staff role, also one that may not write, such as analyst.
    staff_projects: tuple[str, ...] = ()
    #: Whether it has the scope with which ManagementPortal lets a client list participants.
    may_read_subjects: bool = False
    #: The organizations of which it is an admin.
    organizations: tuple[str, ...] = ()
    #: The projects from which it was moved as a participant.
    former_projects: tuple[str, ...] = ()
    #: The token's `sources` claim, whether or not `auth.checkSourceId` is set.
    sources: frozenset[str] = frozenset()
    #: None if there are no rules for the tokens of its issuer.
    rules: MatchedRules | None = None
    #: Takes the place of `rules` under `auth.reportOnly`. These have no effect on a request.
    reported_rules: MatchedRules | None = None

    @property
    def user(self) -> str | None:
        return self.grants.user

    @property
    def default_project(self) -> str | None:
        return self.grants.default_project

    @property
    def is_participant(self) -> bool:
        return bool(self.grants.participant_projects) and not self.is_client

    def quota_for(self, topic: str) -> Quota | None:
        """Return the quota of the first rule that grants this topic and sets one."""
        return self.rules.quota(topic) if self.rules else None

    def require_topic(self, topic: str) -> None:
        """Raise `Forbidden` if no record could be allowed, so that the body need not be read."""
        if self._needs_grants:
            permissions.require_write(self.grants)
        if self.rules:
            self.rules.require_topic(topic)

    def require_key(self, topic: str, fields: Mapping[str, object] | None) -> None:
        """Raise `Forbidden` unless the key is allowed. `fields` is None but for a record."""
        if self._needs_grants:
            permissions.authorize(self.grants, fields)
        if self.rules:
            self.rules.require_key(topic, fields)

    def may_see(self, topic: str) -> bool:
        """RADAR's apps expect the whole list of topics. Others see only what they may write."""
        return self.is_radar or bool(self.rules and self.rules.allows(topic))

    @property
    def may_see_cluster(self) -> bool:
        return self.is_radar or bool(self.rules and self.rules.grants_anything)

    @property
    def _needs_grants(self) -> bool:
        """A provider's token has no grants, so without matched rules it is refused everything."""
        return self.is_radar or self.rules is None

    def as_participant_of(self, project: str) -> "Sender":
        projects = tuple(dict.fromkeys((*self.grants.participant_projects, project)))
        return replace(self, grants=replace(self.grants, participant_projects=projects))
