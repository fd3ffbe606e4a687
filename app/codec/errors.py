"""What can be wrong with a body, a record or a schema. No message holds a submitted value."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from app.errors import CheckFailed, Reason

_MAX_NAME_CHARS = 100
_UNSAFE_IN_NAME = re.compile(r"[^\w $@.-]")


class MalformedJson(CheckFailed):
    """The body is not JSON."""

    check = Reason.MALFORMED_JSON


class MalformedRecordSet(CheckFailed):
    """The body is not a RecordSet."""

    check = Reason.MALFORMED_RECORD_SET


class InvalidEnvelope(CheckFailed):
    """The body is JSON, but not of the shape that the route takes."""

    check = Reason.INVALID_ENVELOPE


class TooLarge(CheckFailed):
    """A body, batch or record exceeds a documented limit."""

    check = Reason.TOO_LARGE

    def __init__(self, message: str, path: str | None = None) -> None:
        super().__init__(message)
        self.path = path


class InvalidSchema(Exception):
    """The text is not a usable Avro schema."""


class Unmappable(Exception):
    """Records of one schema cannot safely be stored under another."""


def path_step(name: str) -> str:
    """Format a member's name for a field path, made safe for logs because a client chose it."""
    return "." + _UNSAFE_IN_NAME.sub("?", name[:_MAX_NAME_CHARS])


class Fault(NamedTuple):
    path: str
    expected: str

    def __str__(self) -> str:
        return f"{self.path}: expected {self.expected}"


class InvalidRecord(CheckFailed):
    """A key or value does not fit its schema."""

    check = Reason.INVALID_RECORD

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__(str(faults[0]))
        self.faults = faults
        self.path = faults[0].path

    @classmethod
    def at(cls, path: str, expected: str) -> "InvalidRecord":
        return cls([Fault(path, expected)])
