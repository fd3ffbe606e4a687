import json

from msgspec import Raw

from app.codec.json.encoder import Encoder
from app.codec.schema.parse import parse_schema
from app.codec.stats import ReadOptions


def record(name="R", **fields):
    """Each field is a type, or a pair of a type and its default."""
    members = [
        {"name": key, "type": spec[0], "default": spec[1]}
        if isinstance(spec, tuple)
        else {"name": key, "type": spec}
        for key, spec in fields.items()
    ]
    return {"type": "record", "name": name, "fields": members}


def enum(*symbols, name="E", **members):
    return {"type": "enum", "name": name, "symbols": list(symbols), **members}


def fixed(size, name="F"):
    return {"type": "fixed", "name": name, "size": size}


def array(items):
    return {"type": "array", "items": items}


def map_of(values):
    return {"type": "map", "values": values}


def parsed(schema):
    return parse_schema(json.dumps(schema))


def encoder(source, target=None, *, compiled=True, foreign=False):
    return Encoder(parsed(source), parsed(target or source), 7, compiled=compiled, foreign=foreign)


def convert(source, text, target=None, **options):
    """The unframed bytes and the stats for a JSON text. Both paths must give the same bytes."""
    sent = Raw(text.encode()), "value", ReadOptions(**options)
    data, stats = encoder(source, target).encode(*sent)
    assert data == encoder(source, target, compiled=False).encode(*sent)[0]
    assert data[:5] == b"\0\0\0\0\7"
    return data[5:], stats


def encode(source, text, target=None, **options):
    return convert(source, text, target, **options)[0]


def logical(type_, name, **properties):
    return {"type": type_, "logicalType": name, **properties}


def decimal(precision, scale):
    return logical("bytes", "decimal", precision=precision, scale=scale)


MILLIS, MICROS = logical("long", "timestamp-millis"), logical("long", "timestamp-micros")
