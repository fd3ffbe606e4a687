import json

from msgspec import Raw

from app.codec.encoder import Encoder
from app.codec.notes import Notes
from app.codec.schema.parse import parse_schema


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


def encoder(source, target=None, *, compiled=True):
    return Encoder(parsed(source), parsed(target or source), 7, compiled=compiled)


def encode(source, text, target=None, notes=None):
    """The unframed bytes for a JSON text, on which both paths must agree."""
    general = encoder(source, target, compiled=False)
    data = encoder(source, target).encode(Raw(text.encode()), "value", notes or Notes())
    assert data == general.encode(Raw(text.encode()), "value", Notes())
    assert data[:5] == b"\0\0\0\0\7"
    return data[5:]
