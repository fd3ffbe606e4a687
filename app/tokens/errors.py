"""How a job fails. No message holds a secret; the exit codes are those of sysexits.h."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class TokenError(Exception):
    """A job gave no token. Raised as it is only for a fault in Sluicegate itself."""

    exit_code = os.EX_SOFTWARE
    label = "internal error"
    job_file: Path | None = None

    def __str__(self) -> str:
        place = f"{self.job_file}: " if self.job_file else ""
        return one_line(f"{place}{self.label}: {self.reason}")

    @property
    def reason(self) -> str:
        return str(self.args[0])


class BadConfiguration(TokenError):
    """The job file, the key or the store must be corrected."""

    exit_code = os.EX_CONFIG
    label = "bad configuration"


class AuthoriseAgain(TokenError):
    """The provider no longer honours the grant."""

    exit_code = os.EX_NOPERM
    label = "authorise again"


class TryLater(TokenError):
    """The same job may succeed unchanged."""

    exit_code = os.EX_TEMPFAIL
    label = "try later"


class Interrupted(TryLater):
    """A passing fault of the provider or the network, which one run may retry."""

    def __init__(self, reason: str, unspent: bool = False, wait_s: float | None = None) -> None:
        super().__init__(reason)
        # True only when the provider certainly did not act on the request.
        self.unspent = unspent
        self.wait_s = wait_s


MOST_URGENT_FIRST = (TokenError, BadConfiguration, AuthoriseAgain, TryLater)
BY_LABEL = {kind.label: kind for kind in MOST_URGENT_FIRST}


def one_line(text: str) -> str:
    """Escape whatever could end a log line or steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@contextmanager
def naming(job_file: Path) -> Iterator[None]:
    """Put the job file's name in any failure of the block."""
    try:
        yield
    except TokenError as error:
        error.job_file = job_file
        raise


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Report a ValueError of ours, worded without values, as a fault of the property `key`."""
    try:
        yield
    except UnicodeError:
        # Its own text quotes the offending characters.
        raise BadConfiguration(f"{key}: holds characters that cannot be encoded") from None
    except ValueError as error:
        raise BadConfiguration(f"{key}: {error}") from None
