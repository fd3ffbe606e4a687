"""Media types and content codings."""

from functools import lru_cache
from typing import Any

from werkzeug.exceptions import NotAcceptable, UnsupportedMediaType
from werkzeug.http import parse_list_header, parse_options_header

JSON = "application/json"
JSON_TYPES = (
    JSON,
    "application/vnd.kafka.avro+json",
    *(f"application/vnd.kafka.avro.v{version}+json" for version in (1, 2, 3)),
)
BINARY_TYPES = ("application/vnd.radarbase.avro.v1+binary", "application/vnd.radarbase.avro+binary")
#: In our order of preference.
REPLY_TYPES = (
    *(f"application/vnd.kafka.v{version}+json" for version in (2, 1, 3)),
    "application/vnd.kafka+json",
    JSON,
)
_CODINGS = {
    "gzip": "gzip",
    "x-gzip": "gzip",
    "deflate": "deflate",
    "lzfse": "lzfse",
    "x-lzfse": "lzfse",
    "identity": None,
    "": None,
}


def is_binary(environ: dict[str, Any], accepted: tuple[str, ...]) -> bool:
    media_type = environ.get("CONTENT_TYPE", "").partition(";")[0].strip().lower() or JSON
    if media_type not in accepted:
        raise UnsupportedMediaType(f"Content-Type must be one of {', '.join(accepted)}")
    return media_type in BINARY_TYPES


def has_body(environ: dict[str, Any]) -> bool:
    return bool(environ.get("CONTENT_LENGTH", "").strip("0")) or "HTTP_TRANSFER_ENCODING" in environ


def content_coding(environ: dict[str, Any]) -> str | None:
    name = environ.get("HTTP_CONTENT_ENCODING", "").strip().lower()
    if name and not has_body(environ):
        return None
    if name not in _CODINGS:
        raise UnsupportedMediaType("Content-Encoding must be one of gzip, deflate, lzfse, identity")
    return _CODINGS[name]


def reply_type(environ: dict[str, Any], offered: tuple[str, ...] = REPLY_TYPES) -> str:
    chosen = _negotiate(environ.get("HTTP_ACCEPT") or "*/*", offered)
    if chosen is None:
        raise NotAcceptable(f"Accept must allow one of {', '.join(offered)}")
    return chosen


@lru_cache(maxsize=128)
def _negotiate(accept: str, offered: tuple[str, ...]) -> str | None:
    """Werkzeug's own would refuse Java's `q=.2`, and a type that comes with a charset."""
    ranks: dict[str, tuple[float, bool, int]] = {}
    for position, item in enumerate(parse_list_header(accept.lower())):
        name, options = parse_options_header(item)
        try:
            ranks.setdefault(name, (float(options.get("q", 1)), "*" not in name, -position))
        except ValueError:
            continue
    wildcard = ranks.get("application/*") or ranks.get("*/*") or (0.0, False, 0)
    best = max(offered, key=lambda name: ranks.get(name, wildcard))
    return best if ranks.get(best, wildcard)[0] > 0 else None
