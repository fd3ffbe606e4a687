"""What the operator's commands share."""

import json
from pathlib import Path

import click

config_argument = click.argument(
    "config", type=click.Path(dir_okay=False, path_type=Path), required=False
)


def printable(text: str) -> str:
    """Escape control characters in a client's text, using JSON's escapes so JSON stays valid."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
