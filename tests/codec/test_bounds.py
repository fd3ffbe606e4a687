"""Small inputs that ask for much: each is refused, on both paths."""

import json
import tracemalloc

import pytest
from msgspec import Raw

from app.codec.binary.checker import Checker
from app.codec.binary.wire import VARINTS
from app.codec.errors import InvalidRecord, InvalidSchema, TooLarge
from app.codec.json.envelope import read_envelope
from app.codec.limits import MAX_DEPTH, MAX_ITEMS
from app.codec.schema.parse import parse_schema
from app.codec.stats import NO_STATS, ReadOptions
from tests.codec.support import array, convert, encode, encoder, map_of, parsed, record

LIST = record("Node", next=array("Node"))


def nested(levels):
    return '{"next":[' * (levels // 2) + "]}" * (levels // 2)


def test_nesting_is_accepted_up_to_the_limit_and_refused_past_it():
    assert encode(LIST, nested(MAX_DEPTH)) == b"\2" * 49 + b"\0" * 50
    with pytest.raises(InvalidRecord, match="at most 100 levels"):
        encode(LIST, nested(MAX_DEPTH + 2))


def test_items_are_accepted_up_to_the_limit_and_refused_past_it():
    assert encode(array("null"), json.dumps([None] * MAX_ITEMS)) == VARINTS[MAX_ITEMS] + b"\0"
    too_many = json.dumps([None] * (MAX_ITEMS + 1))
    with pytest.raises(InvalidRecord, match="at most 300000 items"):
        encode(array("null"), too_many)
    entries = b'[{"key":0,"value":%b}]' % too_many.encode()
    assert encoder(array("null")).encode_slice(entries) is None


def test_members_that_are_left_to_their_defaults_count_as_items():
    wide = record(**{f"m{at}": ("int", 0) for at in range(1000)})
    with pytest.raises(InvalidRecord, match="at most 300000 items"):
        encode(array(wide), json.dumps([{}] * 301))


@pytest.mark.parametrize("length", [63, 64, 8191, 8192, 20_000])
def test_a_length_of_any_size_stays_on_the_compiled_path(length):
    text, size = "x" * length, VARINTS[length]
    for schema, value, expected in (
        ("string", text, size + text.encode()),
        (["null", "string"], {"string": text}, b"\2" + size + text.encode()),
        (array("int"), [1] * length, size + b"\2" * length + b"\0"),
        (map_of("int"), {text: 1}, b"\2" + size + text.encode() + b"\2\0"),
    ):
        sent = json.dumps(value, separators=(",", ":"))
        assert convert(record(v=schema), f'{{"v":{sent}}}') == (expected, NO_STATS)
        entries = f'[{{"key":0,"value":{{"v":{sent}}}}}]'.encode()
        assert encoder(record(v=schema)).encode_slice(entries)[1][0][5:] == expected


def test_more_nested_arrays_than_python_has_loops_stay_on_the_compiled_path():
    schema = "int"
    for _ in range(45):
        schema = array(schema)
    assert convert(schema, "[" * 45 + "1" + "]" * 45) == (b"\2" * 46 + b"\0" * 45, NO_STATS)


@pytest.mark.parametrize("as_slice", [False, True])
def test_a_large_record_takes_no_memory_for_each_piece_of_its_encoding(as_slice):
    sparse = record("Sparse", **{f"m{at}": (["null", "int"], None) for at in range(20)})
    chosen = encoder(record(rows=array(array(sparse))))
    text = json.dumps({"rows": [[{}] * 200] * 100}).encode()
    tracemalloc.start()
    try:
        if as_slice:
            data = chosen.encode_slice(b'[{"key":0,"value":%b}]' % text)[1][0]
        else:
            data = chosen.encode(Raw(text), "value", ReadOptions())[0]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # Each null is a byte of output, and a pointer in the decoded record.
    assert 400_000 < len(data) < peak < 20 * len(data)


def test_brackets_and_commas_inside_text_count_for_nothing():
    text = '\\"[{,' * MAX_ITEMS
    assert encode("string", json.dumps(text)).endswith(text.encode())


@pytest.mark.parametrize(
    ("schema", "data", "expected"),
    [
        (array("null"), VARINTS[10**9] + b"\0", "at most 300000 items"),
        (array(array("null")), b"\4" + (VARINTS[200_000] + b"\0") * 2 + b"\0", "at most 300000"),
        (LIST, b"\2" * 200_000, "at most 100 levels"),
        (record(s="string"), VARINTS[10**12], r"value\.s: expected a string, but the data ends"),
        (record(s="string"), b"\1", r"value\.s: expected a string"),
        (record(s="string"), b"\2\xff", r"value\.s: expected a string"),
        (record(n="int"), VARINTS[2**31], r"value\.n: expected an int"),
        (record(a="float", b="boolean"), b"\0\0\0\0\2", r"value\.b: expected a boolean"),
        (record(a="float", b="double"), b"\0" * 11, r"value\.b: expected a double"),
        (record(u=array(["null", "int"])), b"\4\0\4\0", r"value\.u\[1\]: expected a union"),
    ],
    ids=range(10),
)
def test_a_bad_binary_value_is_refused_with_its_field(schema, data, expected):
    checker = Checker(parsed(schema))
    assert checker.doubtful([data]) == [0]
    with pytest.raises(InvalidRecord, match=expected):
        checker.check(data, "value", ReadOptions())


@pytest.mark.parametrize("levels", [MAX_DEPTH - 2, MAX_DEPTH, MAX_DEPTH + 2])
def test_both_binary_paths_have_the_same_limit_on_nesting(levels):
    checker, data = Checker(parsed(LIST)), b"\2" * (levels // 2 - 1) + b"\0" * (levels // 2)
    if levels <= MAX_DEPTH:
        assert checker.check(data, "value", ReadOptions())[0] == data
    else:
        assert checker.doubtful([data]) == [0]
        with pytest.raises(InvalidRecord, match="at most 100 levels"):
            checker.check(data, "value", ReadOptions())


def test_a_binary_block_may_state_its_size_but_not_a_wrong_one():
    checker = Checker(parsed(array("int")))
    assert checker.check(b"\3\4\2\2\0", "value", ReadOptions())[0] == b"\3\4\2\2\0"
    with pytest.raises(InvalidRecord):
        checker.check(b"\3\6\2\2\0", "value", ReadOptions())


def test_records_are_counted_while_they_are_decoded():
    assert len(read_envelope(b'{"records":[{},{}]}', 2).records) == 2
    with pytest.raises(TooLarge, match="more than 2 records"):
        read_envelope(b'{"records":[{},{},{}, this is never read', 2)


def doubling(levels, leaf):
    """A record that holds two of the next, and so on: small as text, vast if inlined."""
    schema = leaf
    for level in range(levels):
        inner = schema["name"]
        schema = record(f"L{level}", a=(schema, {}), b=(inner, {}))
    return schema


def test_a_type_that_is_used_twice_is_compiled_once():
    schema = doubling(40, record("Leaf", n="int"))
    with pytest.raises(InvalidRecord, match="missing"):
        encode(schema, "{}")
    assert Checker(parsed(schema)).doubtful([b""]) == [0]


def test_defaults_cannot_blow_a_record_up():
    with pytest.raises(TooLarge, match="when defaults are added"):
        encode(doubling(40, record("Leaf", s=("string", "x" * 100))), "{}")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{",
        "7",
        '"nothing"',
        "[" * 5000 + "]" * 5000,
        '{"type":"record","name":"R"}',
        '{"type":"record","name":"R","fields":[7]}',
        '{"type":"record","name":"R","fields":[{"name":"\\ud800","type":"int"}]}',
        '{"type":"fixed","name":"F","size":"big"}',
        '{"type":"enum","name":"E","symbols":[1]}',
        '{"type":["int"]}',
    ],
    ids=range(11),
)
def test_text_that_is_no_schema_is_refused(text):
    with pytest.raises(InvalidSchema):
        parse_schema(text)


def test_a_default_that_needs_itself_counts_as_none():
    with pytest.raises(InvalidRecord, match="missing"):
        encode(record("Loop", again=("Loop", {})), "{}")
