"""A batch that has been converted and authorized, but not yet sent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from app.codec.errors import Fault, InvalidRecord
from app.ingest.submission import Submission
from workers.messages import Run

#: What Python takes to hold one record, beyond its bytes.
RECORD_OVERHEAD_BYTES = 160
#: Stands in a run for a value that is invalid.
INVALID = b""


class Rejected(NamedTuple):
    position: int
    faults: Sequence[Fault]
    #: The value as it was sent.
    content: bytes


@dataclass(slots=True)
class Batch:
    runs: list[Run] = field(default_factory=list)
    #: The ids under which the records are stored.
    key_schema_id: int | None = None
    value_schema_id: int | None = None
    #: The id or text of the schema in which the values were sent.
    sent_schema: int | str | None = None
    binary: bool = False
    rejected: list[Rejected] = field(default_factory=list)


class Rejections:
    """Gathers invalid records until there are enough faults to refuse the batch."""

    def __init__(self, submission: Submission, *, unlimited: bool) -> None:
        self._submission = submission
        self._unlimited = unlimited
        self._faults: list[Fault] = []
        self.records: list[Rejected] = []

    def add(self, position: int, error: InvalidRecord, content: bytes) -> None:
        if self._unlimited:
            self._submission.charge(4 * RECORD_OVERHEAD_BYTES + len(content))
            self.records.append(Rejected(position, error.faults, content))
        else:
            self.refuse(error)

    def refuse(self, error: InvalidRecord) -> None:
        """Note a fault that the batch cannot survive."""
        self._faults += error.faults
        if len(self._faults) >= self._submission.notes.most_faults:
            self.raise_if_refused()

    def raise_if_refused(self) -> None:
        if self._faults:
            raise InvalidRecord(self._faults[: self._submission.notes.most_faults])
