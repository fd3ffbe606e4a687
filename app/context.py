"""What views can reach: the application's services, and the record of the current request."""

import random
import re
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flask import current_app

from app.config import Settings
from app.ingest.publisher import Publisher
from app.ingest.submission import Author, Submission

EXTENSION = "sluicegate"
_TRACE = "sluicegate.trace"
_REQUEST_ID = re.compile(r"[A-Za-z0-9_.-]{1,64}")


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    publisher: Publisher


class Refusal(NamedTuple):
    #: The failed check, one of a fixed set of names.
    check: str
    message: str
    path: str | None = None
    #: For the operator alone.
    detail: str | None = None
    #: Whose token was rejected, where that is certain.
    user: str | None = None


@dataclass(slots=True)
class Trace:
    """What the log line and the metrics say of one request."""

    request_id: str
    started_at: float = field(default_factory=time.monotonic)
    author: Author | None = None
    submission: Submission | None = None
    refusal: Refusal | None = None
    #: How many records of a stream each check refused.
    stream_refusals: dict[str, int] = field(default_factory=dict)


def services() -> Services:
    installed: Services = current_app.extensions[EXTENSION]
    return installed


def trace_of(environ: dict[str, Any]) -> Trace:
    trace: Trace | None = environ.get(_TRACE)
    if trace is None:
        given = environ.get("HTTP_X_REQUEST_ID")
        usable = given and _REQUEST_ID.fullmatch(given)
        trace = environ[_TRACE] = Trace(str(given) if usable else f"{random.getrandbits(64):016x}")
    return trace
