"""Who is reading, and which projects they may see.

There are three ways in: the secret link, a login, and for the JSON route a bearer token. The link
works only where no login is configured.
"""

import math
import secrets
from dataclasses import dataclass, replace

from flask import Flask, abort, request, session

from app.auth.errors import KeysUnavailable, TokenRejected
from app.auth.sender import Sender
from app.auth.verifier import Verifier
from app.config import Settings
from app.console.login import Login, OidcLogin, PortalLogin
from app.roster.format import Roster


@dataclass(frozen=True, slots=True)
class Reader:
    #: None means all of them, and also the activity that has no project.
    projects: frozenset[str] | None
    organizations: frozenset[str] = frozenset()
    #: Only somebody who has logged in has a name.
    name: str | None = None
    #: The ids that are logged and checked against the block list, and when the token was issued.
    user: str | None = None
    client_id: str | None = None
    issued_at_epoch_s: float = -math.inf

    @classmethod
    def of(cls, *senders: Sender, name: str | None = None) -> "Reader":
        """Join the roles in one person's tokens."""
        first, own = senders[0], [sender for sender in senders if sender.is_radar]
        # ManagementPortal shows such a client every participant too.
        sees_all = any(s.is_system_admin or (s.is_client and s.may_read_subjects) for s in own)
        return cls(
            None if sees_all else frozenset(p for sender in own for p in sender.staff_projects),
            frozenset(organization for sender in own for organization in sender.organizations),
            name,
            first.user,
            first.client_id,
            first.issued_at_epoch_s or -1.0,
        )

    def with_projects_of_organizations(self, roster: Roster | None) -> "Reader":
        if self.projects is None or roster is None:
            return self
        more = {name for name, p in roster.projects.items() if p.organization in self.organizations}
        return replace(self, projects=self.projects | more)

    def may_see(self, project: str) -> bool:
        return self.projects is None or project in self.projects


class Access:
    def __init__(self, app: Flask, settings: Settings, secret: str | None) -> None:
        self._secret = secret
        self._verifier = Verifier(settings.auth)
        self.login: Login | None = None
        if oidc := settings.console.oidc:
            self.login = OidcLogin(app, oidc, settings.auth)
        elif (portal := settings.console.portal) and portal.login:
            self.login = PortalLogin(app, portal, settings.auth)

    def reader_of_page(self) -> Reader | None:
        if self.login:
            account = self.login.account()
            return Reader.of(*account.senders, name=account.name) if account else None
        if self._is_secret(request.args.get("secret", "")):
            session["has_secret"] = True
        return Reader(None) if session.get("has_secret") else None

    def reader_of_token(self, token: str) -> Reader:
        if self._is_secret(token):
            return Reader(None)
        try:
            sender = (self.login and self.login.holder_of(token)) or self._verifier.verify(token)
        except TokenRejected as error:
            abort(401, str(error))
        except KeysUnavailable as error:
            abort(503, str(error))
        if (reader := Reader.of(sender)).projects == frozenset() and sender.is_client:
            abort(403, "A client's token needs the scope SUBJECT.READ, or a staff role")
        return reader

    def _is_secret(self, given: str) -> bool:
        secret = self._secret
        return secret is not None and secrets.compare_digest(given.encode(), secret.encode())
