"""A value must be one that its logical type allows, in JSON and in binary, on every path."""

import io
import json
import linecache
import struct

import pytest

from app.codec.binary.checker import Checker
from app.codec.errors import InvalidRecord
from app.codec.stats import NO_STATS, ReadOptions
from tests.codec.support import (
    MICROS,
    MILLIS,
    array,
    convert,
    decimal,
    encoder,
    fixed,
    logical,
    parsed,
    record,
)
from tests.support.samples import standard_bytes

pytestmark = pytest.mark.filterwarnings("ignore::avro.errors.IgnoredLogicalType")

UUID = "123e4567-E89B-12d3-a456-426614174000"
FIRST_S, END_S = -62_135_596_800, 253_402_300_800


def unscaled(number, size=3):
    return number.to_bytes(size, signed=True).decode("latin-1")


def duration(*parts):
    return struct.pack("<III", *parts).decode("latin-1")


def ends(first, last):
    return [first, last], [first - 1, last + 1]


#: Each type with values that it allows, and values that it forbids.
TYPES = {
    "decimal": (
        decimal(6, 2),
        [unscaled(999_999), unscaled(-999_999), unscaled(5, 40)],
        ["1234.34", "", unscaled(10**6), unscaled(-(10**6))],
    ),
    "fixed decimal": (
        fixed(3) | {"logicalType": "decimal", "precision": 4},
        [unscaled(9999)],
        [unscaled(10_000)],
    ),
    "big-decimal": (logical("bytes", "big-decimal"), ["\2\5\4"], ["", "12.5", "\2\5", "\0\4"]),
    "uuid": (logical("string", "uuid"), [UUID], ["", "none", UUID + "\n", UUID.replace("-", "")]),
    "date": (logical("int", "date"), *ends(FIRST_S // 86_400, END_S // 86_400 - 1)),
    "time-millis": (logical("int", "time-millis"), *ends(0, 86_399_999)),
    "time-micros": (logical("long", "time-micros"), *ends(0, 86_399_999_999)),
    "millis": (MILLIS, *ends(FIRST_S * 10**3, END_S * 10**3 - 1)),
    "micros": (MICROS, *ends(FIRST_S * 10**6, END_S * 10**6 - 1)),
    "local millis": (logical("long", "local-timestamp-millis"), [0], [END_S * 10**3]),
    "local micros": (logical("long", "local-timestamp-micros"), [0], [END_S * 10**6]),
    "duration": (
        fixed(12) | {"logicalType": "duration"},
        [duration(1, 999_999_969, 86_399_999)],
        [duration(1, 999_999_969, 86_400_000)],
    ),
}


def placed(type_, value):
    """The type and the value in a field, in an array and in a union."""
    yield record(f=type_), {"f": value}
    yield record(f=array(type_)), {"f": [value]}
    yield record(f=["null", type_]), {"f": {type_.get("name", type_["type"]): value}}


@pytest.mark.parametrize(("type_", "allowed", "_"), TYPES.values(), ids=TYPES)
def test_an_allowed_value_stays_on_the_compiled_paths_and_a_consumer_reads_it(type_, allowed, _):
    fastavro = pytest.importorskip("fastavro")
    for schema, value in (pair for each in allowed for pair in placed(type_, each)):
        data = standard_bytes(schema, value)
        checker = Checker(parsed(schema))

        assert convert(schema, json.dumps(value)) == (data, NO_STATS)
        assert (checker.doubtful([data]), checker.doubtful([data[:-1]])) == ([], [0])
        assert checker.check(data, "value", ReadOptions())[0] == data
        assert fastavro.schemaless_reader(io.BytesIO(data), schema)["f"] is not None


@pytest.mark.parametrize(("type_", "_", "forbidden"), TYPES.values(), ids=TYPES)
def test_a_forbidden_value_is_invalid_on_every_path(type_, _, forbidden):
    for schema, value in (pair for each in forbidden for pair in placed(type_, each)):
        data, text = standard_bytes(schema, value), json.dumps(value)
        checker = Checker(parsed(schema))

        assert encoder(schema).encode_slice(f'[{{"key":0,"value":{text}}}]'.encode()) is None
        assert checker.doubtful([data]) == [0]
        with pytest.raises(InvalidRecord, match=r"^value\.f") as in_json:
            convert(schema, text)
        with pytest.raises(InvalidRecord) as in_binary:
            checker.check(data, "value", ReadOptions())
        assert str(in_json.value) == str(in_binary.value)


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        (logical("long", "timestamp-nanos"), 2**63 - 1),
        (logical("long", "date"), 2**40),
        (logical("string", "unknown"), ""),
        (decimal(2, 3), "1234.34"),
    ],
)
def test_a_logical_type_that_is_unknown_or_wrongly_declared_forbids_nothing(type_, value):
    assert convert(type_ := record(f=type_), json.dumps({"f": value}))[0] == standard_bytes(
        type_, {"f": value}
    )


def test_a_default_that_its_type_forbids_is_never_stored():
    with pytest.raises(InvalidRecord, match="it is missing"):
        convert(record(id=(logical("string", "uuid"), "")), "{}")


def test_a_schema_without_such_a_type_has_no_code_for_the_check():
    def has_check(name, type_):
        schema = record(name, f=type_)
        owners = encoder(schema), Checker(parsed(schema))
        texts = ["".join(entry[2]) for file, entry in linecache.cache.items() if name in file]
        assert len(texts) == len(owners)
        return ["require" in text for text in texts]

    assert (has_check("PlainLong", "long"), has_check("TimeLong", MILLIS)) == (
        [False] * 2,
        [True] * 2,
    )
