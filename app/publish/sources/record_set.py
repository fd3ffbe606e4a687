"""RADAR's binary RecordSet: the ids of one key, and values in the schema versions that it names."""

from app.codec.binary.recordset import read_record_set
from app.codec.limits import PARSING
from app.publish.model import Batch, Form, Group, Owner
from app.registry.catalog import LATEST, Version


def decode_record_set(body: bytes, partition: int | None, max_records: int) -> Batch:
    with PARSING:
        sent = read_record_set(body, max_records)
    return Batch(
        key_schema=_version(sent.key_version),
        value_schema=_version(sent.value_version),
        groups=[Group(Owner(sent.project, sent.user, sent.source), len(sent.values))],
        values=sent.values,
        form=Form.BINARY,
        partition=partition,
        string_keys=False,
        key_path="key",
    )


def _version(number: int) -> Version:
    return Version(number) if number > 0 else LATEST
