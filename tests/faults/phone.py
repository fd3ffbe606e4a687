"""One sender of numbered records, and what it has been told about each batch."""

import gzip
import json
import struct
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tests.faults.kinds import Kind
from tests.support.samples import record_set
from tests.support.site import HEART_RATE, Topic, key

#: The status of an attempt that got no answer in time, or whose connection broke.
NO_ANSWER = 0
#: A value's time is its number, and its pulse is that number modulo this.
PULSES = 200
#: A phone with a bug spoils one record in this many.
_INVALID_EVERY = 50

#: How a topic's schema changes. The gateway may store old records under a schema with an added
#: field, and must store them as they were sent beside one with a renamed field.
Change = Literal["added", "renamed"]
_JSON_VALUES = {
    None: '{"time":%d,"beatsPerMinute":%d,"confidence":null}',
    "added": '{"time":%d,"beatsPerMinute":%d,"confidence":null,"battery":1}',
    "renamed": '{"time":%d,"bpm":%d,"confidence":null}',
}
#: The added field in Avro, as phones send it and as its default.
SENT_BATTERY, DEFAULT_BATTERY = b"\x02", b"\x00"
_VALUE = struct.Struct("<dfb")


def changed_schema(change: Change) -> dict:
    time, pulse, confidence = HEART_RATE["fields"]
    if change == "added":
        fields = [time, pulse, confidence, {"name": "battery", "type": "int", "default": 0}]
    else:
        fields = [time, {"name": "bpm", "type": "float", "default": 0}, confidence]
    return HEART_RATE | {"fields": fields}


def value_bytes(number: int) -> bytes:
    """A HeartRate in the first version of its schema."""
    return _VALUE.pack(number, number % PULSES, 0)


class Attempt(NamedTuple):
    """One post of a batch."""

    status: int
    #: A resend may hold more records than the attempt before it, at its end.
    numbers: range
    #: The last fault that was at work while it was in flight.
    fault: Kind = Kind.NONE
    #: From the end of the upload to the answer.
    seconds: float = 0.0
    #: Whether the answer never reached the phone, which must then send the batch again.
    reply_lost: bool = False

    @property
    def is_acknowledged(self) -> bool:
        return 200 <= self.status < 300 and not self.reply_lost


class Batch(NamedTuple):
    #: A phone's good records count up from 0. Those of a spoiled batch are negative.
    numbers: range
    #: 200, or the refusal that is due for a foreign key, a bad key or an unknown schema.
    due_status: int
    attempts: tuple[Attempt, ...]


@dataclass
class Phone:
    topic: Topic
    project: str
    user: str
    source: str
    change: Change = "added"
    sends_retry_key: bool = False
    is_slow: bool = False
    #: Whether some of its numbered records are invalid, and so belong in quarantine.
    has_bug: bool = False
    #: The id of the topic's second schema, once there is one.
    new_id: int | None = None
    #: The first number that the phone has sent in that schema.
    upgraded_at: int | None = None
    batches: list[Batch] = field(default_factory=list)

    def is_invalid(self, number: int) -> bool:
        return self.has_bug and number >= 0 and number % _INVALID_EVERY == _INVALID_EVERY - 1

    def body(self, numbers: range, binary: bool, due_status: int) -> bytes:
        build = self._record_set if binary else self._json
        return gzip.compress(build(numbers, due_status), 1)

    def _json(self, numbers: range, due_status: int) -> bytes:
        is_new = self.upgraded_at is not None
        value = _JSON_VALUES[self.change if is_new else None]
        own_key = json.dumps(key(self.user, self.source, self.project))
        record = f'{{"key":{own_key},"value":{value}}}'
        invalid = f'{{"key":{own_key},"value":%d}}'
        records = [invalid % n if self.is_invalid(n) else record % (n, n % PULSES) for n in numbers]
        if due_status == 403:
            records[-1] = records[-1].replace(self.user, "stranger")
        elif due_status == 422:
            records[-1] = records[-1].replace("sourceId", "source")
        value_id = self.new_id if is_new else self.topic.value_id
        ids = f'"key_schema_id":{self.topic.key_id},"value_schema_id":{value_id}'
        return f'{{{ids},"records":[{",".join(records)}]}}'.encode()

    def _record_set(self, numbers: range, due_status: int) -> bytes:
        is_new = self.upgraded_at is not None
        tail = SENT_BATTERY if is_new and self.change == "added" else b""
        values = [b"%d" % n if self.is_invalid(n) else value_bytes(n) + tail for n in numbers]
        version = 99 if due_status == 422 else 1 + is_new
        user = "stranger" if due_status == 403 else None
        return record_set(values, source=self.source, user=user, value_version=version)
