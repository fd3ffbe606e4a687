"""What each Avro type accepts as JSON."""

import json

import pytest

from app.codec.errors import InvalidRecord
from tests.codec.support import array, convert, encode, enum, fixed, map_of, record
from tests.support.samples import standard_bytes

ANSWER = ["int", "string", "double"]
NAMED = ["null", record("a.b.Inner", n="int")]


@pytest.mark.parametrize(
    ("type_", "text", "stored"),
    [
        ("int", "7.0", 7),
        ("int", "7e2", 700),
        ("int", '"-12"', -12),
        ("long", "9007199254740993.0", 9007199254740993),
        ("long", '"9223372036854775807"', 2**63 - 1),
        ("float", "3", 3.0),
        ("float", '"1.5e1"', 15.0),
        ("float", "3.4028235E38", 3.4028235e38),
        ("float", '"NaN"', "NaN"),
        ("double", '"-Infinity"', "-Infinity"),
        ("double", "-0.0", -0.0),
        ("boolean", '"true"', True),
        ("boolean", '"false"', False),
        ("boolean", "1", True),
        ("boolean", "0.0", False),
        ("string", "12", "12"),
        ("string", "1.10", "1.10"),
        ("string", "false", "false"),
        ("bytes", '"\\u0000ÿ"', "\0ÿ"),
        ("bytes", '"AAEC"', "AAEC"),
        ("bytes", '{"type":"Buffer","data":[0,255]}', "\0ÿ"),
        (fixed(2), '"ab"', "ab"),
        (array("int"), '["1",2]', [1, 2]),
        (map_of("int"), '{"é":"1"}', {"é": 1}),
        (["null", "double"], '{"null":null}', None),
        (["null", "double"], '{"double":null}', None),
        (["null", "double"], "1.5", {"double": 1.5}),
        (["null", "double"], '"NaN"', {"double": "NaN"}),
        (["null", "string"], '"p"', {"string": "p"}),
        (["string", "null"], "null", None),
        (NAMED, '{"Inner":{"n":1}}', {"a.b.Inner": {"n": 1}}),
        (NAMED, '{"a.b.Inner":{"n":1}}', {"a.b.Inner": {"n": 1}}),
        (NAMED, '{"n":1}', {"a.b.Inner": {"n": 1}}),
        (["null", "long"], '"9007199254740993"', {"long": 9007199254740993}),
        (["null", "long"], '{"int":1}', {"long": 1}),
        (["null", "double"], '{"float":0.1}', {"double": 0.1}),
        (["null", "string"], "1", {"string": "1"}),
        (ANSWER, "1", {"int": 1}),
        (ANSWER, "1.5", {"double": 1.5}),
        (ANSWER, "3000000000", {"double": 3e9}),
        (ANSWER, '"1"', {"string": "1"}),
        (["float", "double"], "0.1", {"double": 0.1}),
        (["float", "double"], "0.5", {"float": 0.5}),
        (["double", "long"], "9007199254740993", {"long": 9007199254740993}),
        (["int", "boolean", array("int")], "true", {"boolean": True}),
        (["int", "boolean", array("int")], "[1]", {"array": [1]}),
        ([enum("A"), "string"], '"B"', {"string": "B"}),
    ],
)
def test_a_lenient_spelling_stores_its_value(type_, text, stored):
    assert encode(record(x=type_), f'{{"x":{text}}}') == standard_bytes(type_, stored)


@pytest.mark.parametrize(
    ("type_", "text", "expected"),
    [
        ("int", "2147483648", "an int"),
        ("int", "1.5", "an int"),
        ("int", "1e-999999999999999999999", "an int"),
        ("int", "true", "an int"),
        ("int", '"1_000"', "an int"),
        ("int", '"١٢"', "an int"),
        ("long", "1e999999999", "a long"),
        ("long", "-9223372036854775809", "a long"),
        ("float", "1e39", "a float"),
        ("float", '"1e39"', "a float"),
        ("double", "1e999", "a double"),
        ("double", "9" * 400, "a double"),
        ("double", '"nan"', "a double"),
        ("double", '"1,5"', "a double"),
        ("double", "null", "a double (a number), but it is null"),
        ("boolean", '"yes"', "a boolean"),
        ("string", '{"string":"a"}', "a string"),
        ("bytes", '"Ā"', "bytes"),
        ("bytes", "1.5", "bytes"),
        ("bytes", '{"type":"Buffer","data":[256]}', "bytes"),
        (fixed(2), '"abc"', "a fixed of 2 bytes"),
        (enum("A", default="A"), '"B"', "a symbol of the enum E"),
        (array("int"), "1", "an array"),
        (map_of("int"), "[]", "a map"),
        (["null", "string"], '{"double":3.5}', "a union of null, string"),
        (["null", "string"], "{}", "a union of null, string"),
        (["null", "string"], '{"null":1}', "null"),
        (["int", "string"], "true", "a union"),
        (["null", "int"], '{"long":1}', "a union"),
        (["long", "string"], '{"int":1}', "a union"),
        (["null", record("Inner", n=("int", 0))], '{"Other":{"n":1}}', "a union"),
        (["null", map_of("int")], '{"n":1}', "a union"),
        ([record("A", n="int"), record("B", n="int")], '{"n":1}', "a union"),
        ((enum("A", "UNKNOWN"), "UNKNOWN"), '"NEW"', "a symbol of the enum E"),
        ("boolean", "7", "a boolean"),
        ("boolean", "-1", "a boolean"),
        ("boolean", "0.5", "a boolean"),
        ("boolean", "1e-999999999999999999999", "a boolean"),
        ([fixed(1, "a.F"), fixed(1, "b.F")], '{"F":"a"}', "a union"),
        (ANSWER, '{"double":null}', "a double"),
    ],
)
def test_a_value_that_would_change_or_does_not_fit_is_refused(type_, text, expected):
    with pytest.raises(InvalidRecord) as refusal:
        encode(record(x=type_), f'{{"x":{text}}}')
    assert str(refusal.value).startswith(f"value.x: expected {expected}")


@pytest.mark.parametrize(
    ("field", "members", "stored", "defaulted"),
    [
        (("int", 5), "", 5, 1),
        (("int", 5), '"x":null', 5, 1),
        (["null", "int"], "", None, 0),
        ((["null", "int"], None), "", None, 0),
        ((["int", "null"], 5), "", {"int": 5}, 1),
        ((["int", "null"], 5), '"x":null', None, 0),
        ((record("Inner", n=("long", 2), s="string"), {"s": "é"}), "", {"n": 2, "s": "é"}, 1),
    ],
)
def test_defaults_fill_gaps_and_are_counted(field, members, stored, defaulted):
    data, stats = convert(record(x=field), f"{{{members}}}")
    assert (data, stats.defaulted) == (standard_bytes(record(x=field), {"x": stored}), defaulted)


def test_a_missing_member_with_no_default_is_refused():
    with pytest.raises(InvalidRecord, match=r"value\.x: expected an int .* but it is missing"):
        encode(record(x="int"), "{}")


def test_every_fault_is_listed_by_path_with_no_value_and_no_map_key():
    schema = record(a="int", m=map_of(array("float")))
    with pytest.raises(InvalidRecord) as refusal:
        encode(schema, '{"a":"secret","m":{"secret":[1,"secret"]}}', max_faults=10)
    assert [fault.path for fault in refusal.value.faults] == ["value.a", "value.m[0][1]"]
    assert "secret" not in repr(refusal.value.faults)


@pytest.mark.parametrize("name", ["a b); x=(1", "'+__import__('os')+'", 'quo"te', "new\nline"])
def test_a_field_name_is_never_code(name):
    assert encode(record(**{name: "int"}), json.dumps({name: 1})) == b"\2"
