"""What the operator's commands share."""

import json
import sys
import time
from pathlib import Path

import click

_MAX_TEXT_CHARS = 1000
_LAST_SECOND_OF_9999 = 253_402_300_799

config_argument = click.argument(
    "config", type=click.Path(dir_okay=False, path_type=Path), required=False
)


class CommandFailed(Exception):
    """One line that tells the operator why a command could not do its work."""


def printable(text: str) -> str:
    """Escape control characters in a client's text, using JSON's escapes so JSON stays valid."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def one_text(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> str | None:
    """The callback of an option with `multiple=True`, which must not be given twice.

    click would keep only the last of several, and the operator would believe that all counted.
    """
    if len(given) > 1:
        raise click.BadParameter("give it once")
    for text in given:
        if not text.strip() or len(text) > _MAX_TEXT_CHARS:
            raise click.BadParameter(f"it must have 1 to {_MAX_TEXT_CHARS} characters")
        if any("\ud800" <= char <= "\udfff" for char in text):
            raise click.BadParameter("it is not UTF-8")
    return given[0] if given else None


def utc_text(epoch_s: float) -> str:
    moment = time.gmtime(min(max(0, epoch_s), _LAST_SECOND_OF_9999))
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", moment)


def show_progress(text: str) -> None:
    """Show a line that the next output replaces, if standard error is a terminal."""
    if sys.stderr.isatty():
        click.echo(f"\x1b[K{text}\r", nl=False, err=True)
