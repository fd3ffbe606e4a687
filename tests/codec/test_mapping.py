import json

import pytest

from app.codec.errors import InvalidRecord, Lossy, Unmappable
from tests.codec.support import array, encode, encoder, enum, fixed, map_of, record
from tests.support.samples import standard_bytes


@pytest.mark.parametrize(
    ("source", "target", "sent", "stored"),
    [
        ("int", "long", -5, -5),
        ("int", "double", 2**31 - 1, 2.0**31 - 1),
        ("float", "double", 0.1, 0.10000000149011612),
        ("float", "double", "NaN", "NaN"),
        ("long", "string", 2**62, str(2**62)),
        ("float", "string", 0.1, "0.1"),
        ("float", "string", 3.4028235e38, "3.4028235E38"),
        ("double", "string", 1e7, "1.0E7"),
        ("double", "string", 0.00012, "1.2E-4"),
        ("double", "string", 100, "100.0"),
        ("double", "string", "-Infinity", "-Infinity"),
        (enum("A", "B"), enum("C", "B", "A", name="Other"), "A", "A"),
        (enum("A", "B"), "string", "B", "B"),
        (fixed(2), "bytes", "aÿ", "aÿ"),
        (fixed(2), fixed(2, "Other"), "ab", "ab"),
        (array("int"), array("string"), [1], ["1"]),
        (map_of("int"), map_of("double"), {"k": 1}, {"k": 1.0}),
        ("int", ["null", "long"], 1, {"long": 1}),
        (["null", "int"], ["long", "null"], None, None),
        (["null", "int"], ["long", "null"], {"int": 1}, {"long": 1}),
        (["int", "string"], ["null", "string", "int"], {"int": 1}, {"int": 1}),
        (record("A", n="int"), record("B", n="long"), {"n": 1}, {"n": 1}),
    ],
)
def test_a_mapping_keeps_the_value(source, target, sent, stored):
    data = encode(record(x=source), json.dumps({"x": sent}), record(x=target))
    assert data == standard_bytes(target, stored)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("long", "int"),
        ("double", "float"),
        ("int", "float"),
        ("long", "double"),
        ("float", "long"),
        ("bytes", "string"),
        (fixed(2), "string"),
        ("string", ("int", 0)),
        ("bytes", (fixed(2), "ab")),
        ("boolean", ("int", 0)),
        (enum("A", "B"), (enum("A"), "A")),
        (enum("A", "B"), enum("A", "UNKNOWN")),
        ("string", enum("A", "UNKNOWN")),
        (["null", "int"], ("int", 0)),
        (array("double"), array("float")),
    ],
)
def test_a_pair_that_could_change_a_value_is_lossy(source, target):
    with pytest.raises(Lossy, match=r"^x"):
        encoder(record(x=source), record(x=target))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (record(x="string"), record(x="int")),
        (record(x="string"), record(x="bytes")),
        (record(x=enum("A", "B")), record(x=enum("A"))),
        (record(x=["null", "int"]), record(x="int")),
        (record(x=["int", "string"]), record(x="string")),
        (record(x=fixed(2)), record(x=fixed(3))),
        (record(y="int"), record(x="int")),
        (record(a="long", x="string"), record(a="int", x="int")),
    ],
)
def test_other_pairs_are_refused_with_the_field_named(source, target):
    with pytest.raises(Unmappable, match=r"^x ") as refusal:
        encoder(source, target)
    assert not isinstance(refusal.value, Lossy)


def test_fields_match_by_name_new_ones_take_defaults_and_removed_ones_are_dropped():
    source = record(old="float", a="int", b="string")
    target = record(b="string", new=("double", 2.5), a="int")
    expected = standard_bytes(target, {"b": "x", "new": 2.5, "a": 1})
    assert encode(source, '{"old":1,"a":1,"b":"x"}', target) == expected
    assert encoder(source, target).dropped == (".old",)


def test_a_dropped_field_is_still_checked():
    with pytest.raises(InvalidRecord, match=r"value\.old"):
        encode(record(old="float", a="int"), '{"old":1e39,"a":1}', record(a="int"))
