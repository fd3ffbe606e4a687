"""The one way in which loading settings fails."""


class ConfigError(Exception):
    """One line that names the setting at fault. It never holds a secret's value."""

    def __init__(self, message: str) -> None:
        # Paths and aliases are the operator's text, and could otherwise forge a log line.
        super().__init__("".join(c if c.isprintable() else "?" for c in message))
