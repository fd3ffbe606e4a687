"""The cuts between slices are guesses, so a wrong one must never change what is stored."""

import json

import pytest

from app.codec.json.slices import sliced
from tests.codec.support import array, encoder, record
from tests.support.samples import framed, standard_bytes

IDS = {"key_schema_id": 1, "value_schema_id": 2}


def values_of(schema, body):
    """None if any slice is left to the other way."""
    chosen = encoder(schema)
    _, slices = sliced(body.encode())
    encoded = [chosen.encode_slice(text) for text in slices]
    return [value for _, values in encoded for value in values] if all(encoded) else None


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("order", [1, -1])
def test_every_record_is_in_exactly_one_slice(indent, order):
    schema = record(text="string")
    values = [{"text": f'{at} ],{{"key":0,"value":'} for at in range(2000)]
    records = [dict([("key", 0), ("value", value)][::order]) for value in values]
    body = json.dumps(dict([*IDS.items(), ("records", records)][::order]), indent=indent)

    assert len(list(sliced(body.encode())[1])) > 5
    assert values_of(schema, body) == [framed(7, standard_bytes(schema, v)) for v in values]


@pytest.mark.parametrize("order", [1, -1])
def test_the_brackets_of_an_inline_schema_are_not_taken_for_those_of_the_records(order):
    schema = record(records=array("int")) | {"doc": '"records":[{"key":0}],"a":1}'}
    members = [
        ("value_schema", json.dumps(schema)),
        ("records", [{"key": 0, "value": {"records": [1]}}]),
    ]
    body = json.dumps(dict(members[::order]))
    assert values_of(schema, body) == [framed(7, standard_bytes(schema, {"records": [1]}))]
    assert sliced(body.encode())[0].schema_of("value") == json.dumps(schema)


def test_a_list_of_records_inside_another_member_is_not_sliced():
    assert sliced(b'{"old":{"records":[{"key":0,"value":1}]},"records":[]}') is None


def test_a_cut_inside_a_record_is_noticed():
    schema = record(pairs=array(record("Pair", key="int")))
    records = [{"key": 0, "value": {"pairs": [{"key": 1}] * 500}}] * 10
    assert values_of(schema, json.dumps(IDS | {"records": records})) is None


@pytest.mark.parametrize(
    "tail", ['],"records":[{"key":0,"value":2}]}', ",]}", ']} {"records":[{"key":0,"value":2}]}']
)
def test_more_than_one_list_of_records_is_left_to_the_other_way(tail):
    body = '{"key_schema_id":1,"value_schema_id":2,"records":[{"key":0,"value":1}' + tail
    assert sliced(body.encode()) is None or values_of("int", body) is None
