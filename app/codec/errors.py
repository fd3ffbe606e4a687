"""What can be wrong with a body, a record or a schema. No message holds a submitted value."""

from collections.abc import Sequence
from typing import NamedTuple


class MalformedJson(Exception):
    """The body is not JSON."""


class MalformedRecordSet(Exception):
    """The body is not a RecordSet."""


class InvalidEnvelope(Exception):
    """The body is JSON, but not of the shape that the route takes."""


class TooLarge(Exception):
    """A body, batch or record is past a stated limit."""

    def __init__(self, message: str, path: str | None = None) -> None:
        super().__init__(message)
        self.path = path


class InvalidSchema(Exception):
    """The text is not a usable Avro schema."""


class Unmappable(Exception):
    """Records of one schema cannot be written in another."""


class Lossy(Unmappable):
    """Records could be written in the other schema, but only by changing values."""


class Fault(NamedTuple):
    path: str
    expected: str

    def __str__(self) -> str:
        return f"{self.path}: expected {self.expected}"


class InvalidRecord(Exception):
    """A key or value does not fit its schema."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__(str(faults[0]))
        self.faults = faults
        self.path = faults[0].path

    @classmethod
    def at(cls, path: str, expected: str) -> "InvalidRecord":
        return cls([Fault(path, expected)])
