"""Clients' text on its way to an operator's terminal, which it must not steer."""

import json


def printable(text: str) -> str:
    """Escape as JSON does, so that a JSON text stays one and keeps its meaning."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
