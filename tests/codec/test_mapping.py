"""Which moves between schemas are harmless, and which later schemas may read a held value."""

import json
import random

import pytest
from msgspec import Raw

from app.codec.errors import InvalidRecord, Unmappable
from app.codec.schema.mapping import extends
from app.codec.stats import ReadOptions
from tests.codec.evolution import draw_versions
from tests.codec.generated import damaged
from tests.codec.support import (
    MICROS,
    MILLIS,
    array,
    decimal,
    encode,
    encoder,
    enum,
    fixed,
    logical,
    map_of,
    parsed,
    record,
)
from tests.support.samples import Sampler, standard_bytes

ADDRESS = record("Address", city="string")
DEPTHS = {
    "x": lambda type_: record(x=type_),
    "a[][].x": lambda type_: record(a=array(map_of(record("In", x=type_)))),
    "u.x": lambda type_: record(u=["int", "null", record("In", x=type_)]),
}


@pytest.mark.parametrize(
    ("source", "target", "sent", "stored"),
    [
        ("int", "long", -5, -5),
        ("int", "double", 2**31 - 1, 2.0**31 - 1),
        ("float", "double", 0.1, 0.1),
        ("float", "double", "NaN", "NaN"),
        (enum("A", "B"), enum("C", "B", "A", name="Other"), "A", "A"),
        (fixed(2), fixed(2, "Other"), "ab", "ab"),
        (map_of("int"), map_of("long"), {"k": 1}, {"k": 1}),
        ("string", {"type": "string", "avro.java.string": "String"}, "a", "a"),
        (MILLIS, ["null", MILLIS], 5, {"long": 5}),
        (decimal(4, 0), logical("bytes", "decimal", precision=4), "a", "a"),
        ("int", ["null", "long"], "1", {"long": 1}),
        (array("int"), ["null", array("int")], [1], {"array": [1]}),
        (ADDRESS, ["null", ADDRESS], {"city": "Ulm"}, {"Address": {"city": "Ulm"}}),
        (["null", "int"], ["long", "null"], None, None),
        (["null", "int"], ["long", "null"], {"int": 1}, {"long": 1}),
        (["int", "string"], ["null", "int", "string"], {"int": 1}, {"int": 1}),
        (record("A", n="int"), record("B", n="long"), {"n": 1}, {"n": 1}),
        (("int", 5), ("long", 5), None, 5),
    ],
)
def test_a_harmless_move_keeps_the_value_and_the_target_takes_the_same_json(
    source, target, sent, stored
):
    text, expected = json.dumps({"x": sent}), standard_bytes(record(x=target), {"x": stored})
    assert encode(record(x=source), text, record(x=target)) == expected
    assert encode(record(x=target), text) == expected


@pytest.mark.parametrize("path", DEPTHS)
@pytest.mark.parametrize(
    ("source", "target", "reason"),
    [
        ("long", "int", "changes from long to int"),
        ("double", "float", "changes from"),
        ("int", "float", "changes from"),
        ("long", "double", "changes from"),
        ("long", "string", "changes from"),
        ("string", "bytes", "changes from"),
        ("bytes", "string", "changes from"),
        ("string", ("int", 0), "changes from"),
        (enum("A"), "string", "changes from"),
        (["null", "int"], ("int", 0), "changes from union to int"),
        (fixed(2), fixed(3), "changes its size"),
        (enum("A", "B"), (enum("A", "UNKNOWN"), "UNKNOWN"), "loses a symbol"),
        (decimal(10, 2), decimal(10, 4), "changes its logical type"),
        (decimal(10, 2), decimal(4, 2), "changes its logical type"),
        (fixed(4) | {"logicalType": "decimal", "precision": 4}, fixed(4), "changes its logical"),
        (MILLIS, MICROS, "changes its logical type"),
        (MILLIS, ["null", MICROS], "changes its logical type"),
        ("long", MILLIS, "changes its logical type"),
        (logical("int", "date"), "long", "changes its logical type"),
        ({"type": "int", "unit": "mm"}, {"type": "int", "unit": "m"}, "changes its logical type"),
        (["null", "int"], ["int"], "can no longer be null"),
        ("int", ["int", "string"], "changes to a union"),
        (["int", "string"], ["long", "string"], "changes to a union"),
        (["float", "double"], ["double", "float"], "changes to a union"),
        ([enum("A"), "string"], [enum("A", "B"), "string"], "changes to a union"),
        (["null", ADDRESS], ["null", ADDRESS | {"name": "Place"}], "changes to a union"),
        (map_of("int"), ["null", map_of("int")], "changes to a union"),
        (record("A", A="int"), ["null", record("A", A="int")], "changes to a union"),
        (("int", 1), ("int", 2), "changes its default"),
        (("int", 1), "int", "changes its default"),
        (("int", 1), (["int", "null"], 1), "changes its default"),
        (["int", "null"], (["int", "null"], 1), "changes its default"),
    ],
)
def test_any_other_change_is_refused_at_any_depth(source, target, reason, path):
    with pytest.raises(Unmappable) as refusal:
        encoder(DEPTHS[path](source), DEPTHS[path](target))
    assert str(refusal.value).startswith(f"{path} {reason}")
    assert parsed(DEPTHS[path](source)).shape != parsed(DEPTHS[path](target)).shape


@pytest.mark.parametrize(
    ("source", "target", "sent", "stored"),
    [
        (("int", 1), ("int", 2), None, 1),
        ("int", ["string", "int"], "3", {"int": 3}),
        (["int", "string"], ["string", "double", "int"], {"int": 3}, {"int": 3}),
        (map_of("int"), ["null", map_of("int")], {"map": 1}, {"map": {"map": 1}}),
        (["null", record("A")], ["null", record("B")], {"A": {}}, {"B": {}}),
    ],
)
def test_a_schema_from_outside_the_subject_only_has_to_keep_its_values(
    source, target, sent, stored
):
    chosen = encoder(record(x=source), record(x=target), foreign=True)
    data, _ = chosen.encode(Raw(json.dumps({"x": sent}).encode()), "value", ReadOptions())
    assert data[5:] == standard_bytes(record(x=target), {"x": stored})


@pytest.mark.parametrize(
    ("source", "target"),
    [(MILLIS, MICROS), (["int", "long"], ["null", "long"]), (["null", "int"], ["int", "string"])],
)
def test_a_schema_from_outside_the_subject_may_not_change_a_value(source, target):
    with pytest.raises(Unmappable, match=r"^x "):
        encoder(record(x=source), record(x=target), foreign=True)


def test_a_renamed_field_is_refused_even_with_an_alias_and_a_default():
    target = record(bpm=("int", 0))
    target["fields"][0]["aliases"] = ["rate"]
    with pytest.raises(Unmappable, match=r"^rate is removed or renamed"):
        encoder(record(rate="int"), target)


def test_a_new_field_needs_a_default():
    with pytest.raises(Unmappable, match=r"^b is not sent and has no default"):
        encoder(record(a="int"), record(a="int", b="int"))


def test_fields_match_by_name_and_new_ones_take_their_defaults():
    target = record("Other", b="string", new=("double", 2.5), a="int")
    expected = standard_bytes(target, {"b": "x", "new": 2.5, "a": 1})
    assert encode(record(a="int", b="string"), '{"a":1,"b":"x"}', target) == expected


def test_a_float_that_is_stored_as_a_double_must_still_be_a_float():
    with pytest.raises(InvalidRecord, match=r"value\.x: expected a float"):
        encode(record(x="float"), '{"x":1e39}', record(x="double"))


def test_whatever_json_a_move_takes_its_target_stores_as_the_same_bytes():
    compared = 0
    for seed in range(600):
        pick = random.Random(seed)
        old, new = draw_versions(pick)
        try:
            moving = encoder(old, new, compiled=False)
        except Unmappable:
            continue
        direct, sampler = encoder(new, compiled=False), Sampler(old, seed)
        for _ in range(60):
            sent = Raw(json.dumps(damaged(sampler.sample()[0], pick)).encode())
            try:
                moved, _ = moving.encode(sent, "value", ReadOptions())
            except InvalidRecord:
                continue
            assert direct.encode(sent, "value", ReadOptions())[0] == moved, (seed, bytes(sent))
            compared += 1
    assert compared > 1000


PLACE = record("Place", lat="double", lon="double")
WITH_HEIGHT = record("Place", lat="double", lon="double", height="double")
CHAIN = record(n="int", next=["null", "R"])


@pytest.mark.parametrize(
    ("sent", "later", "expected"),
    [
        (PLACE, WITH_HEIGHT, True),
        (record(n="int", p=["null", PLACE]), record(n="int", p=["null", WITH_HEIGHT]), True),
        (record(e=enum("A"), n="int"), record(e=enum("A", "B"), n="int"), True),
        (array(["null", "int"]), array(["null", "int", "string"]), True),
        (CHAIN, CHAIN, True),
        (PLACE, record("Place", lon="double", lat="double"), False),
        (PLACE, record("Place", height="double", lat="double", lon="double"), False),
        (PLACE, record("Place", lat="double"), False),
        (record(p=PLACE, n="int"), record(p=WITH_HEIGHT, n="int"), False),
        (record(p=PLACE, q="Place"), record(p=WITH_HEIGHT, q="Place"), False),
        (array(PLACE), array(WITH_HEIGHT), False),
        (enum("A", "B"), enum("A", "C", "B"), False),
        (["null", "int"], ["int", "null"], False),
        (record(x="float"), record(x="double"), False),
        (record(x=MILLIS), record(x=MICROS), False),
        (fixed(1), fixed(2), False),
    ],
)
def test_a_later_schema_reads_held_bytes_only_if_it_appends(sent, later, expected):
    assert extends(parsed(sent), parsed(later), binary=True) is expected


@pytest.mark.parametrize(
    ("sent", "later", "faulty", "expected"),
    [
        (record(e=enum("A")), record(e=enum("B", "A")), "value.e", True),
        (record(a="int"), record(extra="int", a="int"), "value.extra", True),
        (record(a="int"), record(a=("int", 0)), "value.a", True),
        (record(a="int"), record(a="string"), "value.a", True),
        (record(a=array("int")), record(a=array("double")), "value.a[12]", True),
        (record(a=MILLIS), record(a=["null", "string", MILLIS]), "value.a", True),
        (record(u=["null", PLACE]), record(u=["null", PLACE, ADDRESS]), "value.u", True),
        (record(a="int", b="int"), record(a="string", b="string"), "value.a", False),
        (record(a="int", b="int"), record(a="string"), "value.a", False),
        (record(a=MILLIS), record(a=MICROS), "value.a", False),
        (record(a=decimal(9, 2)), record(a=["null", decimal(9, 4)]), "value.a", False),
        (record(a="int", t=MILLIS), record(a="string", t=MICROS), "value.a", False),
        (array(record("In", t=MILLIS)), array(record("In", t=MICROS)), "value[0]", False),
        (
            record(p=record("In", n="int"), q="In"),
            record(p=record("In", n="string"), q="In"),
            "value.p.n",
            False,
        ),
    ],
)
def test_a_later_schema_reads_held_json_if_only_the_faulty_field_changed(
    sent, later, faulty, expected
):
    assert extends(parsed(sent), parsed(later), binary=False, faulty_paths=[faulty]) is expected
