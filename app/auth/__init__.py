"""Who is sending, from a bearer token, and what that sender may write."""

from app.auth.errors import Forbidden, KeysUnavailable, TokenMissing, TokenRejected
from app.auth.key_sources import SourceHealth
from app.auth.sender import Sender
from app.auth.verifier import Verifier

__all__ = [
    "Forbidden",
    "KeysUnavailable",
    "Sender",
    "SourceHealth",
    "TokenMissing",
    "TokenRejected",
    "Verifier",
]
