"""How a job fails. No message holds a secret, and the exit codes are those of sysexits.h."""

import errno
import os
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path


class TokenError(Exception):
    """A job gave no token. This class itself is raised only for a fault in Sluicegate."""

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
    """The job has no grant that the provider honours."""

    exit_code = os.EX_NOPERM
    label = "authorise again"


class TryLater(TokenError):
    """The same job may succeed unchanged."""

    exit_code = os.EX_TEMPFAIL
    label = "try later"


class TransientFailure(TryLater):
    """A passing fault of the provider or the network, which one run may retry."""

    def __init__(
        self,
        reason: str,
        *,
        unspent: bool = False,
        wait_s: float | None = None,
        rate_limited: bool = False,
        unanswered: bool = False,
    ) -> None:
        super().__init__(reason)
        # This is true only when the provider certainly did not act on the request.
        self.unspent = unspent
        self.wait_s = wait_s
        self.rate_limited = rate_limited
        self.unanswered = unanswered


BY_URGENCY = (TokenError, BadConfiguration, AuthoriseAgain, TryLater)
BY_LABEL = {kind.label: kind for kind in BY_URGENCY}


def one_line(text: str) -> str:
    """Escape whatever could end a log line or control a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def as_token_error(error: Exception, job_file: Path) -> TokenError:
    """Describe any exception as a failure of the job."""
    if isinstance(error, TokenError):
        failure = error
    else:
        # Show only the type and the place, because the message could quote a secret.
        place = traceback.extract_tb(error.__traceback__)[-1]
        failure = TokenError(
            f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
        )
    failure.job_file = failure.job_file or job_file
    return failure


@contextmanager
def attributed_to(job_file: Path) -> Iterator[None]:
    """Put the job file's name in any failure of the block."""
    try:
        yield
    except TokenError as error:
        error.job_file = job_file
        raise


class as_config_error(AbstractContextManager[None]):
    """Report a ValueError as a fault of the property `key`. Its text must quote no value.

    This is a class, like `contextlib.suppress`, because loading one job enters it fifty times.
    """

    def __init__(self, key: str) -> None:
        self._key = key

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, UnicodeError):
            # This exception's own text quotes the offending characters.
            raise BadConfiguration(
                f"{self._key}: holds characters that cannot be encoded"
            ) from None
        if isinstance(error, ValueError):
            raise BadConfiguration(f"{self._key}: {error}") from None


@contextmanager
def as_storage_error(
    keys: str = "data.publisher.final.dir or sluicegate.state.dir",
) -> Iterator[None]:
    """Report an OSError as a fault of the place that `keys` name, or as a passing one."""
    try:
        yield
    except OSError as error:
        passing = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE)
        raise (TryLater if passing else BadConfiguration)(
            f"{keys}: cannot use {error.filename or 'the store'}: {error.strerror}"
        ) from None
