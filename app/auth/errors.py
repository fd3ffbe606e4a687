"""The reasons for refusing a sender. No message quotes a submitted key, or any claim but `iss`."""

from typing import TYPE_CHECKING, Literal

from app.errors import CheckFailed, Reason

if TYPE_CHECKING:
    from app.auth.sender import Sender


class TokenMissing(CheckFailed):
    check = Reason.TOKEN_MISSING

    def __init__(self, message: str = "The request has no bearer token") -> None:
        super().__init__(message)


class TokenRejected(CheckFailed):
    """The token is at fault, and a new one may help."""

    check = Reason.TOKEN_REJECTED
    #: Whose token it is, if a known key vouches for it. It is for reports, and allows nothing.
    sender: "Sender | None" = None

    def __init__(
        self, message: str, code: Literal["token_unverified", "token_invalid"] = "token_unverified"
    ) -> None:
        super().__init__(message)
        self.code = code


class Forbidden(CheckFailed):
    """The token is valid but does not allow this write."""

    check = Reason.FORBIDDEN


class KeysUnavailable(CheckFailed):
    """The token may be good, but a key source that could tell is out of reach."""

    check = Reason.KEYS_UNAVAILABLE

    def __init__(self) -> None:
        super().__init__("The keys that verify tokens cannot be fetched at present")
