"""What the operator's commands share."""

import json
from pathlib import Path

import click

config_argument = click.argument(
    "config", type=click.Path(dir_okay=False, path_type=Path), required=False
)


def printable(text: str) -> str:
    """Escape a client's text, so that it cannot steer a terminal. A JSON text keeps its meaning."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
