"""A request's line and headers, as WSGI variables.

gunicorn's parser costs a tenth of a small post. So the plainest form, which passes each of its
checks, is recognised here by one pattern. gunicorn parses everything else, and alone refuses.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from gunicorn.http.body import ChunkedReader
from gunicorn.http.message import Request

_PLAIN = re.compile(
    rb"(GET|POST) (/(?!/)[\w./-]{0,1000}) HTTP/1\.1\r\n"
    rb"((?:[A-Za-z0-9-]{1,100}+: [ -~]{0,8000}+(?<! )\r\n){1,50}+)\r\n"
)
_UNPREFIXED = {"CONTENT-TYPE": "CONTENT_TYPE", "CONTENT-LENGTH": "CONTENT_LENGTH"}
_NOT_PLAIN = frozenset(("HTTP_TRANSFER_ENCODING", "HTTP_EXPECT"))


class Head(NamedTuple):
    environ: dict[str, Any]
    #: The body's length, or else its chunks.
    body: int | Iterator[bytes]
    wants_close: bool
    expects_continue: bool = False


def read_head(received: bytes, config: Any, unreader: Any, client: Any) -> Head:
    """`received` holds the whole head. What follows it is put back. Raises gunicorn's errors."""
    if (match := _PLAIN.match(received)) and (head := _plain_head(match)):
        unreader.unread(received[match.end() :])
        return head
    unreader.unread(received)
    return parsed_head(Request(config, unreader, client))


def _plain_head(match: re.Match[bytes]) -> Head | None:
    environ = {}
    lines = match[3].decode().splitlines()
    for line in lines:
        name, _, value = line.partition(": ")
        environ[_variable(name.upper())] = value.lstrip()
    length = environ.get("CONTENT_LENGTH", "0")
    has_repeats = len(environ) < len(lines)
    if has_repeats or not (
        length.isdigit() and len(length) < 20 and _NOT_PLAIN.isdisjoint(environ)
    ):
        return None
    environ["REQUEST_METHOD"], environ["PATH_INFO"] = match[1].decode(), match[2].decode()
    environ["QUERY_STRING"], environ["SERVER_PROTOCOL"] = "", "HTTP/1.1"
    return Head(environ, int(length), environ.get("HTTP_CONNECTION", "").lower() == "close")


def parsed_head(request: Any) -> Head:
    environ = {
        "REQUEST_METHOD": request.method,
        "PATH_INFO": unquote(request.path, "latin-1"),
        "QUERY_STRING": request.query,
        "SERVER_PROTOCOL": "HTTP/1.1" if request.version >= (1, 1) else "HTTP/1.0",
    }
    for name, value in request.headers:
        key = _variable(name)
        environ[key] = f"{environ[key]},{value}" if key in environ else value
    reader = request.body.reader
    body = reader.parser if isinstance(reader, ChunkedReader) else reader.length
    return Head(environ, body, request.should_close(), request._expected_100_continue)


def _variable(name: str) -> str:
    return _UNPREFIXED.get(name) or "HTTP_" + name.replace("-", "_")
