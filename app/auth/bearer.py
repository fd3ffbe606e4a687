"""Finds the token in a request, and has it verified."""

from typing import Any

from authlib.oauth2.rfc6749 import (
    JsonRequest,
    MissingAuthorizationError,
    ResourceProtector,
    TokenValidator,
)
from werkzeug.http import parse_cookie

from app.auth.errors import TokenMissing, TokenRejected
from app.auth.sender import Sender
from app.auth.verifier import Verifier
from app.config import AuthSettings
from app.overload.deadline import Deadline

COOKIE = "authorizationBearer"


class Authenticator:
    def __init__(self, settings: AuthSettings) -> None:
        self.verifier = Verifier(settings)
        self._settings = settings
        self._protector: ResourceProtector[Any] = ResourceProtector()
        self._protector.register_token_validator(TokenValidator())

    def sender(self, environ: dict[str, Any], deadline: Deadline | None = None) -> Sender:
        """Raises `TokenMissing`, `TokenRejected` or `KeysUnavailable`."""
        # Flask's header wrappers and authlib's parsing each cost more than the look-up of a
        # known token, so the usual spelling is tried first.
        header = environ.get("HTTP_AUTHORIZATION", "")
        sender = self.verifier.cached(header[7:]) if header.startswith("Bearer ") else None
        if sender is None:
            sender = self.verifier.verify(self._token(header, environ), deadline)
        if self._settings.project_from_header and sender.is_radar:
            return sender.as_participant_of(_project(environ))
        return sender

    def _token(self, header: str, environ: dict[str, Any]) -> str:
        try:
            request = JsonRequest("", "", {"Authorization": header})
            return str(self._protector.parse_request_authorization(request)[1]).strip()
        except MissingAuthorizationError:
            if self._settings.allow_cookie and (token := parse_cookie(environ).get(COOKIE)):
                return token
            raise TokenMissing from None


def _project(environ: dict[str, Any]) -> str:
    try:
        # WSGI hands over a header's bytes as Latin-1.
        project: str = environ.get("HTTP_RADAR_PROJECT", "").encode("latin-1").decode().strip()
    except UnicodeError:
        raise TokenRejected("The RADAR-Project header is not UTF-8", "token_invalid") from None
    if not project:
        raise TokenRejected("The RADAR-Project header is missing", "token_invalid")
    return project
