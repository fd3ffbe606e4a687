"""The token job: runs DIL authentication jobs and keeps their OAuth2 tokens alive.

Every command imports this package, so HTTP, Avro and the ciphers load only at first use.
"""

from app.tokens.auth import TokenAuth
from app.tokens.cli import bp
from app.tokens.errors import AuthoriseAgain, BadConfiguration, TokenError, TryLater

__all__ = ["AuthoriseAgain", "BadConfiguration", "TokenAuth", "TokenError", "TryLater", "bp"]
