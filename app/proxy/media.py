"""Media types and content codings."""

from functools import lru_cache
from typing import Any

from msgspec import Struct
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


class Media(Struct, frozen=True):
    """What a request's body is, and which type its reply gets."""

    reply_type: str
    is_binary: bool = False
    coding: str | None = None

    @property
    def wants_offsets(self) -> bool:
        """No app reads offsets, and they would outweigh a binary upload."""
        return not self.is_binary


def negotiate(environ: dict[str, Any], takes: tuple[str, ...], gives: tuple[str, ...]) -> Media:
    """A route that takes no body passes no types for it. Raises a 415 or a 406."""
    coding_name = environ.get("HTTP_CONTENT_ENCODING", "")
    return _negotiate(
        environ.get("HTTP_ACCEPT") or "*/*",
        environ.get("CONTENT_TYPE", ""),
        coding_name if coding_name and has_body(environ) else "",
        takes,
        gives,
    )


@lru_cache(maxsize=128)
def _negotiate(
    accept: str, content_type: str, coding_name: str, takes: tuple[str, ...], gives: tuple[str, ...]
) -> Media:
    if not takes:
        return Media(_reply_type(accept, gives))
    is_binary, coding = _is_binary(content_type, takes), _content_coding(coding_name)
    return Media(_reply_type(accept, gives), is_binary, coding)


def _is_binary(content_type: str, accepted: tuple[str, ...]) -> bool:
    media_type = content_type.partition(";")[0].strip().lower()
    media_type = JSON if media_type in ("", "*/*") else media_type
    if media_type not in accepted:
        raise UnsupportedMediaType(f"Content-Type must be one of {', '.join(accepted)}")
    return media_type in BINARY_TYPES


def has_body(environ: dict[str, Any]) -> bool:
    return bool(environ.get("CONTENT_LENGTH", "").strip("0")) or "HTTP_TRANSFER_ENCODING" in environ


def _content_coding(name: str) -> str | None:
    name = name.strip().lower()
    if name not in _CODINGS:
        raise UnsupportedMediaType("Content-Encoding must be one of gzip, deflate, lzfse, identity")
    return _CODINGS[name]


def _reply_type(accept: str, offered: tuple[str, ...]) -> str:
    chosen = _best_match(accept, offered)
    if chosen is None:
        raise NotAcceptable(f"Accept must allow one of {', '.join(offered)}")
    return chosen


def _best_match(accept: str, offered: tuple[str, ...]) -> str | None:
    """Werkzeug's own would refuse Java's `q=.2`, and a type that comes with a charset."""
    ranks: dict[str, tuple[float, bool, int]] = {}
    for position, item in enumerate(parse_list_header(accept.lower())):
        name, options = parse_options_header(item)
        try:
            ranks.setdefault(name, (float(options.get("q", 1)), "*" not in name, -position))
        except ValueError:
            continue
    wildcard = ranks.get("application/*") or ranks.get("*/*") or ranks.get("*") or (0.0, False, 0)
    best = max(offered, key=lambda name: ranks.get(name, wildcard))
    return best if ranks.get(best, wildcard)[0] > 0 else None
