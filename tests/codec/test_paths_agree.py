"""The compiled paths against the general ones, over generated schemas and data."""

import json
import random
from collections import Counter
from itertools import permutations

import pytest
from msgspec import Raw

import schemas
from app.codec.binary.checker import Checker
from app.codec.binary.recordset import read_record_set
from app.codec.errors import InvalidRecord, MalformedRecordSet, TooLarge
from app.codec.stats import NO_STATS, ReadOptions
from tests.codec.generated import damaged, evolved, random_schema
from tests.codec.support import encoder, parsed
from tests.support.samples import Sampler, avro_datum, framed, record_set

SCHEMAS = 400


def outcome(chosen, text):
    try:
        data, stats = chosen.encode(Raw(text), "value", ReadOptions())
        return data, stats.ignored, stats.defaulted
    except InvalidRecord as refusal:
        return str(refusal)


def test_the_standard_form_stays_on_the_compiled_path_and_gives_avros_bytes():
    for seed in range(SCHEMAS):
        schema = random_schema(random.Random(seed))
        compiled, sampler = encoder(schema), Sampler(schema, seed)
        for value, expected in (sampler.sample() for _ in range(8)):
            data, stats = compiled.encode(Raw(json.dumps(value).encode()), "value", ReadOptions())
            assert (data, stats) == (framed(7, expected), NO_STATS), seed


def encoder_pairs():
    """Both encoders for each generated schema. Every second pair maps to an evolved one."""
    for seed in range(SCHEMAS):
        pick = random.Random(seed)
        schema = random_schema(pick)
        target = evolved(schema, pick) if seed % 2 else schema
        compiled, general = encoder(schema, target), encoder(schema, target, compiled=False)
        yield seed, pick, Sampler(schema, seed), target, compiled, general


def test_both_json_paths_give_the_same_bytes_or_the_same_refusal():
    seen = Counter()
    for seed, pick, sampler, target, compiled, general in encoder_pairs():
        for turn in range(30):
            value, _ = sampler.sample()
            text = json.dumps(damaged(value, pick) if turn > 3 else value).encode()
            expected = outcome(general, text)
            assert outcome(compiled, text) == expected, (seed, text)
            if whole := compiled.encode_slice(b'[{"key":0,"value":%b}]' % text):
                assert (whole[1][0], 0, 0) == expected, (seed, text)
            if not isinstance(expected, str):
                avro_datum(target, expected[0])
            seen["refused" if isinstance(expected, str) else "batch" if whole else "single"] += 1
    assert min(seen[kind] for kind in ("refused", "batch", "single")) > 1000


def without_wrappers(value, pick):
    if isinstance(value, list):
        return [without_wrappers(item, pick) for item in value]
    if not isinstance(value, dict):
        return value
    members = {name: without_wrappers(member, pick) for name, member in value.items()}
    return next(iter(members.values())) if len(members) == 1 and pick.random() < 0.7 else members


def test_both_json_paths_agree_on_values_that_have_lost_their_wrappers():
    compiled_values = 0
    for seed, pick, sampler, _, compiled, general in encoder_pairs():
        for value, _ in (sampler.sample() for _ in range(20)):
            text = json.dumps(bare := without_wrappers(value, pick)).encode()
            assert outcome(compiled, text) == outcome(general, text), (seed, text)
            entry = b'[{"key":0,"value":%b}]' % text
            compiled_values += bare != value and bool(compiled.encode_slice(entry))
    assert compiled_values > 300


BARE = [
    *("0", "-0", "3", "3.0", "3e0", "0.5", "0.1", "-0.0", "1e-50", "1e39", "1e400"),
    *("3.00000000000000000001", "16777217", "2147483648", "9007199254740993", "1" + "0" * 19),
    *("true", '"A"', '"x"', '"5"', '"NaN"', '"密"', '""', "null", "[]", "[1]", "{}", '{"n":1}'),
]


def test_both_json_paths_choose_the_same_branch_in_every_small_union():
    named = [
        {"type": "enum", "name": "a.Letter", "symbols": ["A"]},
        {"type": "fixed", "name": "a.Byte", "size": 1},
        {"type": "record", "name": "a.Count", "fields": [{"name": "n", "type": "int"}]},
        {"type": "array", "items": "int"},
    ]
    numbers = ["int", "long", "float", "double"]
    branches = [*numbers, "null", "boolean", "string", "bytes", *named]
    unions = [*permutations(branches, 1), *permutations(branches, 2), *permutations(numbers, 3)]
    for union in map(list, unions):
        compiled, general = encoder(union), encoder(union, compiled=False)
        assert compiled.is_compiled
        for text in map(str.encode, BARE):
            assert outcome(compiled, text) == outcome(general, text), (union, text)


@pytest.mark.parametrize(
    ("union", "text"),
    [
        (["null", "double"], "3"),
        (["null", "string"], '"a"'),
        (["null", {"type": "array", "items": ["null", "int"]}], "[1,null]"),
        *((["int", "string", "double"], text) for text in ("3", '"a"', "0.1")),
    ],
)
def test_the_usual_values_without_a_wrapper_stay_on_the_compiled_path(union, text):
    assert encoder(union).encode(Raw(text.encode()), "value", ReadOptions())[1] == NO_STATS


def mutated(data, pick):
    at = pick.randrange(len(data) + 1)
    piece = pick.choice(
        (b"", b"\0", b"\1", b"\2", b"\x80", b"\xff", b"\xfe" * 9, pick.randbytes(2))
    )
    return data[:at] + piece + (data[at + pick.randrange(2) :] if pick.random() < 0.9 else b"")


def test_the_compiled_checker_vouches_only_for_what_the_general_one_and_avro_accept():
    seen = Counter()
    for seed in range(SCHEMAS):
        pick = random.Random(seed)
        schema = random_schema(pick)
        checker, sampler = Checker(parsed(schema)), Sampler(schema, seed)
        for _ in range(20):
            _, valid = sampler.sample()
            assert checker.check(valid, "value", ReadOptions())[0] == valid, seed
            data = mutated(valid, pick)
            try:
                kept = checker.check(data, "value", ReadOptions(drop_unknown=True))[0]
                avro_datum(schema, framed(1, kept))
            except InvalidRecord:
                kept = None
            vouched = not checker.doubtful([data])
            assert kept == data or not vouched, (seed, data)
            seen["vouched" if vouched else "refused" if kept is None else "cut"] += 1
    assert min(seen[kind] for kind in ("vouched", "refused", "cut")) > 500


def test_a_damaged_record_set_is_refused_or_read_as_avro_reads_it():
    schema, pick, read = json.loads(schemas.read("record_set")), random.Random(0), 0
    for _ in range(5000):
        sizes = [pick.choice((0, 3, 63, 64, 9000)) for _ in range(2)]
        values = [pick.randbytes(pick.choice(sizes)) for _ in range(pick.randrange(4))]
        body = mutated(record_set(values, user=pick.choice((None, "ü"))), pick)
        try:
            ours = read_record_set(body, 1000)
        except (MalformedRecordSet, TooLarge):
            continue
        read += 1
        assert list(ours) == list(avro_datum(schema, framed(1, body)).values())
    assert read > 500
