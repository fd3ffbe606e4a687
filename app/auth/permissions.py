"""RADAR's checks of project, user and source, which are decided from the token alone."""

from collections.abc import Mapping
from dataclasses import dataclass

from app.auth.errors import Forbidden

WRITE_SCOPE = "MEASUREMENT.CREATE"


@dataclass(frozen=True, slots=True)
class Grants:
    """What a token says about writing."""

    user: str | None = None
    has_write_scope: bool = False
    #: Whether it is a client token or that of a system admin.
    unrestricted: bool = False
    #: The projects in which it is an admin, owner or affiliate.
    staff_projects: tuple[str, ...] = ()
    #: These keep the token's order, since the first is the default.
    participant_projects: tuple[str, ...] = ()
    #: None means that sources are not checked.
    sources: frozenset[str] | None = frozenset()

    @property
    def default_project(self) -> str | None:
        return self.participant_projects[0] if self.participant_projects else None


def require_write(grants: Grants) -> None:
    """Refuse a token that could write no record at all."""
    if not grants.has_write_scope:
        raise Forbidden(f"The token lacks the scope {WRITE_SCOPE}")
    if not (grants.unrestricted or grants.staff_projects or grants.participant_projects):
        raise Forbidden("The token has no role that may write measurements")


def authorize(grants: Grants, key: Mapping[str, object] | None) -> None:
    """Refuse a key that the token does not cover. `key` is None unless it is a record."""
    require_write(grants)
    if grants.unrestricted:
        return
    if key is None:
        raise Forbidden("Only clients and system admins may write a key that is not a record")
    project = key.get("projectId", grants.default_project)
    if project is None:
        raise Forbidden("Only clients and system admins may write a key with no projectId")
    if isinstance(project, str) and project in grants.staff_projects:
        return
    if not isinstance(project, str) or project not in grants.participant_projects:
        raise Forbidden("The key's projectId is not a project to which the token may write")
    user, source = key.get("userId"), key.get("sourceId")
    if user is None:
        raise Forbidden("A participant may not write a key with no userId")
    if not isinstance(user, str) or user != grants.user:
        raise Forbidden("The key's userId is not the token's subject")
    if source is None or grants.sources is None:
        return
    if not isinstance(source, str) or source not in grants.sources:
        raise Forbidden("The key's sourceId is not among the token's sources")


def describe(grants: Grants) -> list[str]:
    """Say what the token may write, in one line for each of its roles."""
    try:
        require_write(grants)
    except Forbidden as refusal:
        return [f"nothing: {refusal}"]
    if grants.unrestricted:
        return ["any project, user and source"]
    lines = [f"project {project!r}: any user and source" for project in grants.staff_projects]
    if grants.user is None:
        own = "nothing, as the token has no subject"
    elif grants.sources is None:
        own = f"user {grants.user!r}, any source"
    elif grants.sources:
        own = f"user {grants.user!r}, sources {', '.join(map(repr, sorted(grants.sources)))}"
    else:
        own = f"user {grants.user!r}, only keys with no source"
    return lines + [
        f"project {project!r}: {own}"
        for project in grants.participant_projects
        if project not in grants.staff_projects
    ]
