"""The holder of a verified token."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from app.auth import permissions
from app.auth.permissions import Grants


@dataclass(frozen=True, slots=True)
class Sender:
    #: The same for every token of one user or client from one issuer. Printable ASCII.
    identity: str
    #: When the token stops being accepted, leeway included.
    expires_at_epoch_s: float
    grants: Grants

    @property
    def user(self) -> str | None:
        return self.grants.user

    @property
    def default_project(self) -> str | None:
        return self.grants.default_project

    def require_write(self) -> None:
        """Raise `Forbidden` if no record could be allowed, so that the body need not be read."""
        permissions.require_write(self.grants)

    def authorize(self, key: Mapping[str, object] | None) -> None:
        """Raise `Forbidden` unless a record may be stored under this key."""
        permissions.authorize(self.grants, key)

    def describe(self) -> list[str]:
        return permissions.describe(self.grants)

    def as_participant_of(self, project: str) -> "Sender":
        projects = tuple(dict.fromkeys((*self.grants.participant_projects, project)))
        return replace(self, grants=replace(self.grants, participant_projects=projects))
