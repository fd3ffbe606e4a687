"""The invalid records of one batch as quarantine entries, in `app.quarantine.format`.

An entry is a JSON object in two parts. The head says what all entries of the request share, and
goes to the producer only once. The tail holds one record. A resend has the same tails, so it takes
them over as it does valid records.
"""

import time
import zlib
from collections import defaultdict

from msgspec.json import encode

from app.codec.errors import MalformedJson, TooLarge
from app.codec.json.repairs import unmarked
from app.publish.model import Batch, Form, Group, Submission
from app.publish.values import InvalidValue
from app.quarantine.format import FORMAT, TokenFacts
from workers.messages import Quarantine, Run
from workers.topics.shared import MAX_RECORD_BYTES


class Entries:
    def __init__(
        self,
        submission: Submission,
        batch: Batch,
        sent_schema: int | str | None,
        quarantine: Quarantine,
    ) -> None:
        self._submission = submission
        self._batch = batch
        self._sent_schema = sent_schema
        self._quarantine = quarantine
        self._tails: defaultdict[int, list[bytes | None]] = defaultdict(list)
        #: The size of what the client chose: each entry's key, value and inline schema.
        self.sent_bytes = 0

    def add(self, group: Group, key: bytes | None, invalid: InvalidValue) -> None:
        value, fault = self._batch.values[invalid.position], invalid.faults[0]
        if len(value) > MAX_RECORD_BYTES:
            raise TooLarge(f"{fault}, and it is too large for quarantine", fault.path)
        sent = bytes(value)
        members = {
            "key": key,
            "index": invalid.position,
            "path": fault.path,
            "reason": str(fault),
            "partition": self._batch.partition_of(group),
            "headers": group.headers,
            "timestamp_ms": group.timestamp_ms,
        }
        if self._batch.form is Form.BINARY:
            members["binary"] = sent
        else:
            members["json"] = _text(sent, invalid.position)
        tail = encode({name: value for name, value in members.items() if value is not None})[1:]
        self._submission.budget.charge(len(tail))
        # The entries of one key share a partition, which keeps their order.
        self._tails[zlib.crc32(key or b"") % self._quarantine.partitions].append(tail)
        inline = self._sent_schema if isinstance(self._sent_schema, str) else ""
        self.sent_bytes += len(key or b"") + len(sent) + len(inline)

    def runs(self) -> list[Run]:
        sender = self._submission.sender
        token = TokenFacts(
            subject=sender.user,
            provider=None if sender.is_radar else sender.issuer,
            client_id=sender.client_id,
            issued_at_epoch_s=sender.issued_at_epoch_s,
            is_client=sender.is_client,
            sources=sender.sources,
            projects=sender.grants.participant_projects + sender.grants.staff_projects,
        )
        members = {
            "type": "quarantined",
            "format": FORMAT,
            "topic": self._submission.topic,
            "request_id": self._submission.request_id,
            "time_ms": time.time_ns() // 1_000_000,
            "token": token,
            "sent_schema": self._sent_schema,
        }
        head = encode(members)[:-1] + b","
        return [
            Run(self._quarantine.topic, None, tails, partition, entry_head=head)
            for partition, tails in self._tails.items()
        ]


def _text(sent: bytes, position: int) -> str:
    try:
        return unmarked(sent).decode()
    except UnicodeDecodeError:
        raise MalformedJson(f"records[{position}] has text that is not UTF-8") from None
