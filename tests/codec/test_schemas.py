"""Schemas that Java's Avro reads are taken, also where the specification is stricter."""

import json
import linecache

import pytest

from app.codec.binary.checker import Checker
from app.codec.stats import NO_STATS
from tests.codec.support import array, convert, encoder, enum, fixed, logical, parsed, record

GLOBAL = fixed(1) | {"namespace": ""}
#: Each is a schema, a value in Avro's JSON form, and its bytes. Java's Avro confirms them.
UNUSUAL_SCHEMAS = [
    (record(n="int") | {"namespace": "my-app.events"}, {"n": 1}, b"\2"),
    (record(n="int") | {"namespace": "com.1und1"}, {"n": 1}, b"\2"),
    (record("Größe", höhe="int"), {"höhe": 1}, b"\2"),
    (
        record(u=["null", record("my-app.Größe", n="int")]),
        {"u": {"my-app.Größe": {"n": 1}}},
        b"\2\2",
    ),
    (record(e=array(enum("klein", "groß", name="Maß"))), {"e": ["groß"]}, b"\2\2\0"),
    (record(e=enum("in-use", "2g")), {"e": "2g"}, b"\2"),
    (record("space.R", a=GLOBAL, b="F"), {"a": "a", "b": "b"}, b"ab"),
    (record(n="int") | {"type": "error"}, {"n": 1}, b"\2"),
    (record(n=logical("int", {"custom": 1})), {"n": 1}, b"\2"),
    (record(b=logical("bytes", "decimal", precision="4")), {"b": "a"}, b"\2a"),
    (record(n=("int", "not a number")), {"n": 1}, b"\2"),
    (record() | {"fields": [{"name": "n", "type": "int", "order": "IGNORE"}]}, {"n": 1}, b"\2"),
]


@pytest.mark.parametrize(("schema", "value", "expected"), UNUSUAL_SCHEMAS)
def test_an_unusual_schema_is_taken_and_compiled(schema, value, expected):
    assert convert(schema, json.dumps(value)) == (expected, NO_STATS)
    assert Checker(parsed(schema)).doubtful([expected]) == []


def test_a_reference_may_be_an_object_as_in_javas_avro_before_1_12():
    assert convert(record(a=fixed(1), b={"type": "F"}), '{"a":"a","b":"b"}') == (b"ab", NO_STATS)


def test_generated_code_is_named_after_its_schema():
    schema = record('my-app.Größe">', s="string")
    owners = encoder(schema), Checker(parsed(schema))
    names = [name.rpartition(" ")[0] for name in linecache.cache if "my-app.Größe_" in name]
    assert sorted(names) == ["<avro checker my-app.Größe__", "<avro encoder my-app.Größe__"], owners
