"""The token job: runs DIL authentication jobs and keeps their OAuth2 tokens alive.

Every command imports this package, so HTTP, Avro and the ciphers load only at first use.
"""

from app.tokens.auth import TokenAuth
from app.tokens.commands import bp
from app.tokens.errors import AuthoriseAgain, BadConfiguration, TokenError, TryLater
from app.tokens.reader import PublishedToken

__all__ = [
    "AuthoriseAgain",
    "BadConfiguration",
    "PublishedToken",
    "TokenAuth",
    "TokenError",
    "TryLater",
    "bp",
]
