"""One setting's text, and its conversion to the type that the setting calls for.

Nothing takes its type from how it looks, so the passwords `0123`, `1e5` and `no` stay as written.
"""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from app.config.errors import ConfigError

MAX_FILE_BYTES = 1024 * 1024
INT32_MAX = 2**31 - 1

# Helm prints large integers with an exponent. A leading zero is refused: Java reads it as octal.
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})(\.[0-9]{1,18})?([eE][-+]?[0-9]{1,2})?")
#: Much of the world writes 120.000 for a hundred and twenty thousand.
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
_TOPIC_PATTERN = re.compile(r"[A-Za-z0-9._*?-]{1,249}")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True, slots=True)
class Value:
    #: What the operator knows it by: `server.baseUri`, or an environment variable.
    name: str
    text: str = field(repr=False)

    def __post_init__(self) -> None:
        # C libraries cut a string at NUL, and cannot be handed a lone surrogate.
        if re.search("[\0\ud800-\udfff]", self.text):
            raise self.error("holds a NUL or bytes that are not UTF-8")

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.name} {problem}")

    def conflict(self, other: "Value") -> ConfigError:
        return self.error(f"and {other.name} are two ways to set one thing; keep one")

    def ignored(self, reason: str) -> str:
        return f"{self.name} is ignored: {reason}"

    def word(self) -> str:
        if not self.text.strip():
            raise self.error("is empty")
        return self.text.strip()

    def boolean(self) -> bool:
        try:
            return _BOOLEANS[self.text.strip().lower()]
        except KeyError:
            raise self.error("must be true or false") from None

    def decimal(self) -> Decimal:
        if not _NUMBER.fullmatch(self.text.strip()):
            raise self.error("must be a plain number, with no unit, separator or leading zero")
        if AMBIGUOUS_NUMBER.fullmatch(self.text.strip()):
            raise self.error(
                "has a dot that could mark thousands or decimals; leave it out, or write more or "
                "fewer than three decimals"
            )
        return Decimal(self.text.strip())

    def number(self, low: float, high: float) -> float:
        number = float(self.decimal())
        if not low <= number <= high:
            raise self.error(f"must be a number from {low} to {high}")
        return number

    def integer(self, low: int, high: int = INT32_MAX) -> int:
        number = self.decimal()
        if number != int(number) or not low <= number <= high:
            raise self.error(f"must be a whole number from {low} to {high}")
        return int(number)

    def topic_pattern(self) -> str:
        if not _TOPIC_PATTERN.fullmatch(self.word()):
            raise self.error("must be one topic name, in which * and ? are the only wildcards")
        return self.word()

    def split(self) -> list["Value"]:
        """The items of a comma-separated list."""
        return [Value(self.name, item.strip()) for item in self.text.split(",") if item.strip()]

    def url(self) -> SplitResult:
        text = self.word()
        try:
            url = urlsplit(text)
            valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not valid or not text.isprintable() or " " in text:
            raise self.error("must be a URL such as http://host:port/path")
        return url

    def base_url(self) -> SplitResult:
        """A URL to which paths are appended, without its trailing slash."""
        url = self.url()
        if url.query or url.fragment:
            raise self.error("must be a URL with no query or fragment")
        return url._replace(path=url.path.rstrip("/"))

    def path(self) -> Path:
        return Path(self.word()).absolute()

    def file(self) -> bytes:
        """The content of the file that this setting names."""
        try:
            with self.path().open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise self.error(f"names a file that cannot be read: {error.strerror}") from None
        if len(content) > MAX_FILE_BYTES:
            raise self.error(f"names a file of more than {MAX_FILE_BYTES} bytes")
        return content
