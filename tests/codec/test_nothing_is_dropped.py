"""Whatever was sent is stored, or else the record is invalid."""

import json
import random

import msgspec
import pytest
from msgspec import Raw

from app.codec.binary.checker import Checker
from app.codec.binary.stored_key import read_stored_key
from app.codec.errors import InvalidEnvelope, InvalidRecord, MalformedJson
from app.codec.json.encoder import decode_text
from app.codec.json.envelope import Header, read_envelope
from app.codec.json.repairs import unmarked
from app.codec.json.slices import sliced
from app.codec.stats import NO_STATS, ConversionStats, ReadOptions
from tests.codec.generated import random_schema
from tests.codec.support import array, convert, encode, encoder, enum, map_of, parsed, record
from tests.support.samples import Sampler, framed, standard_bytes

STRICT = ReadOptions()
NESTED = record(list=array(record("Inner", n=["null", "int"])))
WITH_UNKNOWNS = '{"a":1,"list":[{"n":{"int":1,"c":3},"b":2}]}'
UNKNOWN_PATHS = ("value.a", "value.list[0].b", "value.list[0].n.c")


def faults(schema, text):
    """The paths at fault. A slice with this value must be left to the general path."""
    assert encoder(schema).encode_slice(b'[{"key":0,"value":%b}]' % text.encode()) is None
    with pytest.raises(InvalidRecord) as refusal:
        encode(schema, text, max_faults=10)
    return tuple(fault.path for fault in refusal.value.faults)


def test_unknown_members_are_faults_at_any_depth():
    assert faults(NESTED, WITH_UNKNOWNS) == UNKNOWN_PATHS


def test_unknown_members_can_be_dropped_and_counted():
    data, stats = convert(NESTED, WITH_UNKNOWNS, drop_unknown=True)
    assert data == standard_bytes(NESTED, {"list": [{"n": {"int": 1}}]})
    assert (stats.ignored, stats.ignored_paths) == (3, UNKNOWN_PATHS)


def test_only_the_first_hundred_dropped_members_are_named():
    text = json.dumps({f"m{at}": 0 for at in range(150)})
    _, stats = convert(record(), text, drop_unknown=True)
    twice = NO_STATS + stats + stats
    assert (twice.ignored, len(stats.ignored_paths), len(twice.ignored_paths)) == (300, 100, 100)


def test_an_unknown_symbol_is_a_fault_even_where_members_are_dropped():
    with pytest.raises(InvalidRecord, match=r"value\.e: expected a symbol"):
        encode(record(e=(enum("A"), "A")), '{"e":"NEW"}', drop_unknown=True)


def test_a_clients_name_in_a_path_is_short_and_plain():
    text = json.dumps({'<b>\n\x1b\u202e"ö' + "x" * 5000: 1})
    assert faults(record(), text) == ("value.?b?????ö" + "x" * 92,)


@pytest.mark.parametrize(
    ("schema", "text", "path"),
    [
        (record(x="int"), '{"x":1,"x":2}', "value.x"),
        (record(x="int"), '{"x":1,"\\u0078":2}', "value.x"),
        (record(x="int", y=["null", "int"]), '{"x":1,"x":2}', "value.x"),
        (record(x="int", s="string"), '{"x":1,"x":2,"s":"\\u002c"}', "value.x"),
        (record(x="int", s="string"), '{"x":1,"x":2,"s":"\\u003a"}', "value.x"),
        (record(u=["null", "int"]), '{"u":{"int":1,"int":2}}', "value.u"),
        (record(m=map_of("int")), '{"m":{"secret":1,"secret":2}}', "value.m"),
        (record(m=map_of("int")), '{"m":{"a\\ud83d":1,"a\\ud83e":2}}', "value.m"),
        (record(b="bytes"), '{"b":{"type":"Buffer","data":[1],"data":[2]}}', "value.b"),
    ],
)
def test_two_values_under_one_name_are_a_fault(schema, text, path):
    assert faults(schema, text) == (path,)


def test_a_member_that_is_repeated_with_the_same_value_loses_nothing():
    assert encode(record(x="int"), '{"x":1,"x":1}') == b"\2"


def with_a_repeat(value, pick):
    """JSON text in which one object has a member twice, or None if the value has no object."""
    objects, pending = [], [value]
    while pending:
        part = pending.pop()
        if isinstance(part, dict | list) and part:
            objects += [part] if isinstance(part, dict) else []
            pending += part.values() if isinstance(part, dict) else part
    if not objects:
        return None
    chosen = pick.choice(objects)
    name = pick.choice(list(chosen))
    chosen["the repeat"] = chosen[name]
    return json.dumps(value).replace('"the repeat"', json.dumps(name)).encode()


def test_the_compiled_path_takes_no_repeated_member_in_any_schema():
    tried = 0
    for seed in range(300):
        pick = random.Random(seed)
        schema = random_schema(pick)
        chosen, sampler = encoder(schema), Sampler(schema, seed, extreme=False)
        for _ in range(10):
            if text := with_a_repeat(sampler.sample()[0], pick):
                key = pick.choice((b"0", b'{"a":1,"b":2}'))
                good = json.dumps(sampler.sample()[0]).encode()
                entries = b'[{"key":0,"value":%b},{"key":%b,"value":%b}]' % (good, key, text)
                assert chosen.encode_slice(entries) is None, (seed, text)
                tried += 1
    assert tried > 2000


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ('{"records":[{"key":1,"value":1,"value":2}]}', "value"),
        ('{"records":[{"key":1,"\\u006bey":2,"value":2}]}', "key"),
        ('{"records":[{"headers":[{"name":"a","name":"b"}]}]}', "name"),
        ('{"records":[{}],"records":[{}]}', "records"),
        ('{"key_schema_id":1,"key_schema_id":2,"records":[]}', "key_schema_id"),
    ],
)
def test_a_member_that_is_repeated_around_the_values_is_refused(body, name):
    with pytest.raises(InvalidEnvelope, match=f"more than one member named {name}"):
        read_envelope(body.encode(), 10)


def test_a_repeated_schema_id_is_not_sliced():
    body = b'{"key_schema_id":1,"value_schema_id":2,"records":[{"key":0,"value":1}]'
    assert sliced(body + b"}")
    assert sliced(body + b',"value_schema_id":3}') is None


@pytest.mark.parametrize(
    "extra", ['"partition":1', '"headers":[{"name":"a","value":"AQ=="}]', '"value":2', '"key":1']
)
def test_a_slice_hands_over_a_record_with_any_further_member(extra):
    assert encoder("int").encode_slice(b'[{"key":0,"value":1}]')
    assert encoder("int").encode_slice(b'[{"key":0,"value":1,%b}]' % extra.encode()) is None


def test_the_headers_of_a_record_are_read():
    body = b'{"records":[{"headers":[{"name":"a","value":"AQ=="},{"name":"b"}]}]}'
    assert read_envelope(body, 1).records[0].headers == [Header("a", b"\1"), Header("b", None)]


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        (rb'"a\ud83d"', "a\ufffd"),
        (rb'"\uDE00\uD83D\ud83d\ude00"', "\ufffd\ufffd😀"),
        (rb'"\\ud83d \ud83d\n"', "\\ud83d \ufffd\n"),
    ],
)
def test_half_a_surrogate_pair_is_replaced_in_a_post_and_on_replay(sent, stored):
    posted = read_envelope(b'{"records":[{"value":%b}]}' % sent, 1).records[0].value
    assert unmarked(bytes(posted)) == sent
    halves = stored.count("\ufffd")
    for text in (posted, Raw(sent)):
        data, stats = encoder("string").encode(text, "value", STRICT)
        assert (data, stats.replaced) == (framed(7, standard_bytes("string", stored)), halves)
        assert decode_text(text, "key") == (stored, ConversionStats(replaced=halves))


def test_latin_1_text_is_not_mistaken_for_a_repair():
    with pytest.raises(MalformedJson, match="not UTF-8"):
        encoder("string").encode(Raw(b'"\xffu0041"'), "value", STRICT)


@pytest.mark.parametrize("text", [b"1", b"null", b'{"string":"a"}'])
def test_a_plain_text_key_must_be_a_string(text):
    with pytest.raises(InvalidRecord, match="key: expected a string"):
        decode_text(Raw(text), "key")


def test_bytes_after_a_binary_value_are_a_fault_unless_they_may_be_dropped():
    checker = Checker(parsed(record(n="int")))
    assert checker.doubtful([b"\2", b"\2\4"]) == [1]
    with pytest.raises(InvalidRecord, match="value: expected no more bytes"):
        checker.check(b"\2\4", "value", STRICT)
    kept, stats = checker.check(b"\2\4", "value", ReadOptions(drop_unknown=True))
    assert (kept, stats.ignored) == (b"\2", 1)


def test_a_binary_map_may_not_repeat_a_key_even_in_another_block():
    checker = Checker(parsed(record(m=map_of("int"))))
    distinct, repeated = b"\2\2a\2\2\2b\4\0", b"\2\2a\2\2\2a\4\0"
    assert checker.doubtful([distinct, repeated]) == [1]
    with pytest.raises(InvalidRecord, match=r"value\.m: expected a map in which no key"):
        checker.check(repeated, "value", STRICT)


@pytest.mark.parametrize("content", [b"", b"abc", b"\x80\xff" * 100])
def test_a_schema_of_bytes_alone_is_stored_with_no_length(content):
    text = content.decode("latin-1")
    item, checker = standard_bytes("bytes", text), Checker(parsed("bytes"))
    assert encode("bytes", msgspec.json.encode(text).decode()) == content
    assert checker.framed([item], 7) == [framed(7, content)]
    assert checker.check(item, "value", STRICT)[0] == content
    assert read_stored_key(parsed("bytes"), framed(7, content)).fields is None


def test_bytes_inside_another_type_keep_their_length():
    assert encode(record(b="bytes"), '{"b":"abc"}') == b"\6abc"
    assert encode("bytes", '"abc"', ["null", "bytes"]) == b"\2\6abc"


def test_a_stored_key_gives_all_its_fields():
    schema = record(s="string", e=enum("A", "B"), n=["null", "long"], b="boolean", z="null")
    schema["fields"].append({"name": "a", "type": array("int")})
    value = {"s": "é", "e": "B", "n": {"long": -7}, "b": True, "z": None, "a": [1]}
    key = read_stored_key(parsed(schema), framed(1, standard_bytes(schema, value)))
    assert key.fields == value | {"n": -7, "a": b"\2\2\0"}


@pytest.mark.parametrize("data", [b"", b"\1\0\0\0\1\2", framed(1, b""), framed(1, b"\2\2")])
def test_a_stored_key_that_does_not_fit_is_refused(data):
    with pytest.raises(InvalidRecord):
        read_stored_key(parsed(record(n="int")), data)
