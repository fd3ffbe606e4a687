"""The JSON body of RADAR's and Confluent's v2 produce request."""

from contextlib import suppress
from functools import partial
from itertools import groupby

from app.codec.errors import InvalidEnvelope
from app.codec.json.envelope import BOM, NULL, integer, read_envelope
from app.codec.json.slices import sliced
from app.publish.model import Batch, Group, SlicedBatch
from app.publish.sources.timestamps import timestamp_ms


def decode_json_batch(body: bytes, partition: int | None, max_records: int) -> Batch | SlicedBatch:
    body = body.removeprefix(BOM)
    parse = partial(_parse, body, partition, max_records)
    if cut := sliced(body):
        envelope, slices = cut
        # If a schema is named wrongly, the full parse below raises the error. That keeps the order
        # of errors the same for every body, since it looks for faults in the records first.
        with suppress(InvalidEnvelope):
            schemas = envelope.schema_of("key"), envelope.schema_of("value")
            return SlicedBatch(*schemas, slices, partition, parse)
    return parse()


def _parse(body: bytes, partition: int | None, max_records: int) -> Batch:
    envelope = read_envelope(body, max_records)
    entries = envelope.records
    groups = [
        Group(
            None if key == NULL else key,
            len(list(same)),
            integer(chosen),
            headers,
            # Strimzi's bridge takes a timestamp here, in milliseconds.
            timestamp_ms(timestamp, unit_ms=1),
        )
        for (key, chosen, headers, timestamp), same in groupby(
            (e.key, e.partition, e.headers, e.timestamp) for e in entries
        )
    ]
    key_schema, value_schema = envelope.schema_of("key"), envelope.schema_of("value")
    values = [entry.value for entry in entries]
    return Batch(key_schema, value_schema, groups, values, partition=partition)
