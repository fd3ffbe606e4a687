"""Arguments, output and exit codes that the token commands share."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.tokens.errors import BY_URGENCY, as_token_error, one_line

if TYPE_CHECKING:
    from app.tokens.oauth.access_token import AccessToken

_MAX_SECRET_BYTES = 64 * 1024

# The job reports an unreadable file itself, so that the other jobs still run.
PATH = click.Path(path_type=Path, readable=False)
job_file_argument = click.argument("job_file", metavar="JOB.pull", type=PATH)
job_files_argument = click.argument(
    "paths", metavar="JOB.pull|DIRECTORY...", nargs=-1, required=True, type=PATH
)


@contextmanager
def running(subject: Path, stop: threading.Event | None = None) -> Iterator[None]:
    """Run a command's body, and report its failure in one line with its exit code."""
    from app.tokens.signals import stop_signals_noted

    # Modes are set explicitly anyway. This covers the instant before, under a umask like 277.
    umask = os.umask(0o077)
    try:
        with stop_signals_noted(stop):
            yield
    except (click.Abort, BrokenPipeError):
        raise
    except Exception as error:
        failure = as_token_error(error, subject)
        click.echo(str(failure), err=True)
        sys.exit(failure.exit_code)
    finally:
        os.umask(umask)


def job_files_in(paths: tuple[Path, ...]) -> list[Path]:
    """A study may have no participant left, but the directory may also be the wrong one."""
    from app.tokens.dil.jobfile import find_job_files

    if not (found := find_job_files(paths)):
        warn(paths[0], ["holds no *.pull or *.job file"])
    return found


def exit_with_most_urgent(codes: Iterable[int]) -> None:
    found = set(codes)
    for kind in BY_URGENCY:
        if kind.exit_code in found:
            sys.exit(kind.exit_code)


def read_secret(prompt: str, *, confirm: bool) -> str:
    """Read from a hidden prompt or from standard input. Raises ValueError."""
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, confirmation_prompt=confirm, err=True))
    raw = sys.stdin.buffer.read(_MAX_SECRET_BYTES + 1)
    if len(raw) > _MAX_SECRET_BYTES:
        raise ValueError(f"is longer than {_MAX_SECRET_BYTES} bytes")
    if secret := raw.decode("utf-8-sig").rstrip("\r\n"):
        return secret
    raise ValueError("is empty")


def say(subject: Path, text: str) -> None:
    click.echo(one_line(f"{subject}: {text}"))


def warn(subject: Path, warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(one_line(f"{subject}: warning: {warning}"), err=True)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def expiry_text(token: "AccessToken") -> str:
    expires_at, first = token.expires_at_epoch_s, token.first_expiry_epoch_s
    text = "expiry unknown" if expires_at is None else f"expires {utc(expires_at)}"
    return text if first == expires_at else f"{text}, but its refresh token expires {utc(first)}"


def utc(epoch_s: float | None) -> str | None:
    return None if epoch_s is None else f"{datetime.fromtimestamp(epoch_s, UTC):%Y-%m-%dT%H:%M:%SZ}"
