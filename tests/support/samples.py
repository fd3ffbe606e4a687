"""Random values of any schema, in Avro's JSON form and in binary, made without our codec."""

import io
import json
import math
import random
import struct
from functools import lru_cache
from typing import Any

import avro.io
import avro.schema

_TEXTS = ("", "a", "naïve", "密码", "🙂", 'q"\\\n\0', "x" * 70, "NaN", "nan, inf", "{[,")
_parse = lru_cache(avro.schema.parse)
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


class Sampler:
    """`extreme` adds the ends of each range, non-finite numbers and awkward text."""

    def __init__(self, schema: Any, seed: int, *, extreme: bool = True) -> None:
        self._schema = _parse(json.dumps(schema))
        self._random = random.Random(seed)
        self._extreme = extreme

    def sample(self) -> tuple[Any, bytes]:
        value = self._value(self._schema, 0)
        return value, _encoded(self._schema, value)

    def _value(self, schema: Any, depth: int) -> Any:
        pick = self._random
        count = pick.randrange(4) if depth < 6 else 0
        odd = self._extreme and pick.random() < 0.2
        match schema.type:
            case "record":
                return {f.name: self._value(f.type, depth + 1) for f in schema.fields}
            case "union":
                # A recursive type ends through its first branch.
                branch = pick.choice(schema.schemas) if depth < 6 else schema.schemas[0]
                value = self._value(branch, depth)
                return None if branch.type == "null" else {_label(branch): value}
            case "array":
                return [self._value(schema.items, depth + 1) for _ in range(count)]
            case "map":
                keys = [f"{self._text()}{at}" for at in range(count)]
                return {key: self._value(schema.values, depth + 1) for key in keys}
            case "enum":
                return pick.choice(schema.symbols)
            case "fixed":
                return pick.randbytes(schema.size).decode("latin-1")
            case "bytes":
                return pick.randbytes(pick.choice((0, 3, 80))).decode("latin-1")
            case "int" | "long":
                top = 2 ** (31 if schema.type == "int" else 63)
                spread = 2 ** pick.randrange(top.bit_length() if self._extreme else 16)
                return pick.choice((-top, top - 1, 0)) if odd else pick.randrange(-spread, spread)
            case "float" | "double" if odd:
                return pick.choice((*_NON_FINITE, -0.0, 1e-45, 3.4028235e38, 7))
            case "float":
                return round(pick.uniform(-20, 20), 6)
            case "double":
                return pick.uniform(0, 2e9)
            case "boolean":
                return pick.random() < 0.5
            case "string":
                return self._text()
        return None

    def _text(self) -> str:
        return self._random.choice(_TEXTS if self._extreme else ("walking", "com.example.app"))


def standard_bytes(schema: Any, value: Any) -> bytes:
    """The encoding of a value in Avro's JSON form, which, unlike a datum, names its branches."""
    return _encoded(_parse(json.dumps(schema)), value)


def _label(branch: Any) -> str:
    return branch.fullname if branch.type in ("record", "enum", "fixed") else branch.type


def _encoded(schema: Any, value: Any) -> bytes:
    out = io.BytesIO()
    _write(schema, value, avro.io.BinaryEncoder(out))
    return out.getvalue()


def _write(schema: Any, value: Any, out: avro.io.BinaryEncoder) -> None:
    match schema.type:
        case "record":
            for field in schema.fields:
                _write(field.type, value[field.name], out)
        case "union":
            ((label, inner),) = (value or {"null": None}).items()
            out.write_long(index := [_label(branch) for branch in schema.schemas].index(label))
            _write(schema.schemas[index], inner, out)
        case "array" | "map":
            if value:
                out.write_long(len(value))
            for item in value:
                if schema.type == "map":
                    out.write_utf8(item)
                    _write(schema.values, value[item], out)
                else:
                    _write(schema.items, item, out)
            out.write_long(0)
        case "enum":
            out.write_long(schema.symbols.index(value))
        case "fixed":
            out.write(value.encode("latin-1"))
        case "bytes":
            out.write_bytes(value.encode("latin-1"))
        case "float" | "double":
            out.write(struct.pack(f"<{schema.type[0]}", _NON_FINITE.get(value, value)))
        case "int" | "long":
            out.write_long(value)
        case "boolean":
            out.write_boolean(value)
        case "string":
            out.write_utf8(value)


def avro_bytes(schema: Any, datum: Any) -> bytes:
    """What the `avro` package writes."""
    out = io.BytesIO()
    writer = avro.io.DatumWriter(_parse(json.dumps(schema)))
    writer.write(datum, avro.io.BinaryEncoder(out))
    return out.getvalue()


def avro_datum(schema: Any, framed: bytes) -> Any:
    """What the `avro` package reads from a key or value in Kafka, all of which it must use."""
    data = io.BytesIO(framed[5:])
    reader = avro.io.DatumReader(_parse(json.dumps(schema)))
    datum = reader.read(avro.io.BinaryDecoder(data))
    assert framed[0] == 0 and not data.read()
    return datum


def framed(schema_id: int, data: bytes) -> bytes:
    return b"\0" + schema_id.to_bytes(4) + data


def record_set(
    values: list[bytes],
    *,
    source: str = "s-1",
    project: str | None = None,
    user: str | None = None,
    key_version: int = 1,
    value_version: int = 1,
) -> bytes:
    out = io.BytesIO()
    encoder = avro.io.BinaryEncoder(out)
    encoder.write_int(key_version)
    encoder.write_int(value_version)
    for text in (project, user):
        encoder.write_long(text is not None)
        if text is not None:
            encoder.write_utf8(text)
    encoder.write_utf8(source)
    if values:
        encoder.write_long(len(values))
    for value in values:
        encoder.write_bytes(value)
    encoder.write_long(0)
    return out.getvalue()
