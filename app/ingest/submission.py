"""One request's way through ingest: what goes in with it, and what is learned on the way."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from app.codec.notes import Notes
from app.publish.errors import OutOfTime


class Author(Protocol):
    @property
    def identity(self) -> str: ...

    @property
    def user(self) -> str | None: ...

    @property
    def default_project(self) -> str | None: ...

    def authorize(self, key: Mapping[str, object] | None) -> None:
        """Raise unless records may be stored under a key with these owner fields."""


@dataclass(slots=True)
class Submission:
    #: A topic that is known to exist.
    topic: str
    author: Author
    request_id: str
    #: Told of memory that the request is about to hold. It may raise Overloaded.
    charge: Callable[[int], None] = lambda _: None
    #: A `time.monotonic()` reading.
    deadline: float = math.inf
    notes: Notes = field(default_factory=Notes)
    #: The owner fields of the key that was last looked at.
    owner: Mapping[str, object] | None = None
    records: int = 0
    quarantined: int = 0
    #: Whether the pool's spans line up with the records of a request that wants their offsets.
    itemized: bool = False
    #: Whether this repeats an earlier request, so that nothing was written.
    repeated: bool = False

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime
