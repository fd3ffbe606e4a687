"""The ways in which a sender is turned away. No message quotes the token or a submitted key."""

from typing import Literal


class TokenMissing(Exception):
    def __init__(self, message: str = "The request has no bearer token") -> None:
        super().__init__(message)


class TokenRejected(Exception):
    """The token is at fault, and a new one may help."""

    #: The token's subject, where a known key vouches for it. For the log alone.
    user: str | None = None

    def __init__(
        self, message: str, code: Literal["token_unverified", "token_invalid"] = "token_unverified"
    ) -> None:
        super().__init__(message)
        self.code = code


class Forbidden(Exception):
    """The token is valid but does not allow this write."""


class KeysUnavailable(Exception):
    """The token may be good, but a key source that could tell is out of reach."""
