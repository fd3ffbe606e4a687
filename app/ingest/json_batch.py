"""A JSON body into a batch."""

from collections.abc import Iterable, Mapping
from itertools import groupby, repeat

from msgspec import Raw

from app.codec.encoder import Encoder
from app.codec.errors import InvalidRecord
from app.codec.json.envelope import BOM, NULL, read_envelope
from app.codec.json.slices import sliced
from app.codec.notes import Notes
from app.ingest.batch import INVALID, RECORD_OVERHEAD_BYTES, Batch, Rejections
from app.ingest.catalog import Catalog
from app.ingest.keys import check_null_key, json_key
from app.ingest.submission import Submission
from app.publish.errors import (
    RegistryUnavailable,
    SchemaNotNamed,
    UnknownSchema,
    UnusableSchema,
)
from app.publish.topics import Topics
from workers.messages import Run

_CHARGE_STEP_BYTES = 256 * 1024

_Owner = Mapping[str, object] | None
#: A run that awaits its values, their number, and whose they are.
_Planned = tuple[Run, int, _Owner]


def encode_value(encoder: Encoder, text: Raw, path: str, notes: Notes) -> bytes:
    if text == NULL:
        raise InvalidRecord.at(path, "a value; null would erase what the key has stored")
    return encoder.encode(text, path, notes)


def note_dropped(submission: Submission, encoder: Encoder, side: str, records: int) -> None:
    for path in encoder.dropped if records else ():
        submission.notes.ignore(f"records[].{side}{path}", records)


class JsonConversion:
    def __init__(
        self, submission: Submission, catalog: Catalog, topics: Topics, rejections: Rejections
    ) -> None:
        self._submission = submission
        self._catalog = catalog
        self._topics = topics
        self._rejections = rejections
        self._batch = Batch()

    def convert(self, body: bytes, partition: int | None, most_records: int) -> Batch:
        """`partition` is for the records that name none."""
        body = body.removeprefix(BOM)
        if not self._slice_by_slice(body, partition, most_records):
            self._record_by_record(body, partition, most_records)
        return self._batch

    def _slice_by_slice(self, body: bytes, partition: int | None, most_records: int) -> bool:
        """False if anything is unusual or wrong, which the other way then finds in proper order."""
        submission = self._submission
        if not (cut := sliced(body)):
            return False
        try:
            encoder = self._catalog.encoder(f"{submission.topic}-value", cut.value_schema_id)
        except (UnknownSchema, UnusableSchema, RegistryUnavailable):
            return False
        values: list[bytes] = []
        keys: list[Raw] = []
        counts: list[int] = []
        charged = 0
        for text in cut.slices:
            encoded = encoder.encode_slice(text)
            if not encoded or len(values) + len(encoded[1]) > most_records:
                submission.charge(-charged)
                return False
            values += encoded[1]
            for key, same in groupby(encoded[0]):
                if not keys or key != keys[-1]:
                    keys.append(key.copy())
                    counts.append(0)
                counts[-1] += len(list(same))
            size = sum(map(len, encoded[1])) + len(encoded[1]) * RECORD_OVERHEAD_BYTES
            submission.charge(size)
            charged += size
        submission.records, self._batch.sent_schema = len(values), cut.value_schema_id
        groups = zip(keys, repeat(partition), counts)
        self._fill_runs(self._plan_runs(cut.key_schema_id, groups), encoder, values)
        return True

    def _record_by_record(self, body: bytes, partition: int | None, most_records: int) -> None:
        submission = self._submission
        envelope = read_envelope(body, most_records)
        entries = envelope.records
        submission.records = len(entries)
        submission.charge(len(entries) * RECORD_OVERHEAD_BYTES)
        places = ((e.key, partition if e.partition is None else e.partition) for e in entries)
        groups = ((*place, len(list(same))) for place, same in groupby(places))
        runs = self._plan_runs(envelope.schema_of("key"), groups)
        self._batch.sent_schema = envelope.schema_of("value")
        encoder = self._encoder("value", self._batch.sent_schema)
        if not encoder:
            if entries:
                raise SchemaNotNamed("value")
            return
        values, uncharged = [], 0
        owners = (owner for _, count, owner in runs for _ in range(count))
        for at, (entry, submission.owner) in enumerate(zip(entries, owners, strict=True)):
            try:
                value = encode_value(encoder, entry.value, f"records[{at}].value", submission.notes)
            except InvalidRecord as error:
                value = INVALID
                self._rejections.add(at, error, bytes(entry.value))
            values.append(value)
            submission.check_time()
            uncharged += len(value)
            if uncharged > _CHARGE_STEP_BYTES:
                submission.charge(uncharged)
                uncharged = 0
        self._fill_runs(runs, encoder, values)

    def _encoder(self, side: str, named: int | str | None) -> Encoder | None:
        if named is None:
            return None
        return self._catalog.encoder(f"{self._submission.topic}-{side}", named)

    def _plan_runs(
        self, key_schema: int | str | None, groups: Iterable[tuple[Raw, int | None, int]]
    ) -> list[_Planned]:
        """Convert and authorize each distinct key once, and check each partition."""
        submission, topic = self._submission, self._submission.topic
        encoder = None if submission.records else self._encoder("key", key_schema)
        known: dict[bytes, tuple[bytes | None, _Owner]] = {}
        planned: list[_Planned] = []
        at = 0
        for text, partition, count in groups:
            if (sent := bytes(text)) not in known:
                if text != NULL and not (encoder := encoder or self._encoder("key", key_schema)):
                    raise SchemaNotNamed("key")
                known[sent] = self._key(encoder, text, f"records[{at}].key"), submission.owner
            key, owner = known[sent]
            place = self._topics.place(topic, partition, f"records[{at}]: ")
            # Records with no key and no partition are scattered, so each is a run of its own.
            sizes = [1] * count if key is None and partition is None else [count]
            submission.charge(len(sizes) * 3 * RECORD_OVERHEAD_BYTES + len(key or b""))
            planned += [(Run(topic, key, [], place), size, owner) for size in sizes]
            at += count
        if encoder:
            self._batch.key_schema_id = encoder.schema_id
            note_dropped(submission, encoder, "key", at)
        return planned

    def _key(self, encoder: Encoder | None, text: Raw, path: str) -> bytes | None:
        self._submission.check_time()
        try:
            if encoder and text != NULL:
                return json_key(self._submission, encoder, text, path)
            check_null_key(self._submission, self._catalog, self._topics, path)
        except InvalidRecord as error:
            # Whose record this is cannot be told, so it cannot be quarantined.
            self._rejections.refuse(error)
        return None

    def _fill_runs(self, planned: list[_Planned], encoder: Encoder, values: list[bytes]) -> None:
        at = 0
        for run, count, _ in planned:
            run.values = values[at : at + count]
            self._batch.runs.append(run)
            at += count
        self._batch.value_schema_id = encoder.schema_id
        note_dropped(self._submission, encoder, "value", at)
