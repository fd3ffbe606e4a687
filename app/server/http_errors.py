"""Replies to requests that never reach the application, in the shape of all its other errors."""

from http import HTTPStatus

import msgspec
from gunicorn.http.errors import LimitRequestHeaders, LimitRequestLine, ParseException

from app.errors import error_body


def error_reply(error: BaseException) -> tuple[str, bytes]:
    """Return a line to log and the whole reply. Neither quotes the request."""
    if isinstance(error, LimitRequestHeaders | LimitRequestLine):
        status, text = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "The headers are too long"
    elif isinstance(error, ParseException):
        status, text = HTTPStatus.BAD_REQUEST, "The request is not valid HTTP"
    else:
        status, text = HTTPStatus.INTERNAL_SERVER_ERROR, "The gateway failed unexpectedly"
    text += f" ({type(error).__name__})"
    body = error_body(status.name.lower(), status, text)
    return f"{status}: {text}", whole_reply(status, [("Connection", "close")], body)


def whole_reply(status: HTTPStatus, headers: list[tuple[str, str]], body: object) -> bytes:
    """The headers are written as they are, so they must hold no unchecked text of a client's."""
    content, lines = msgspec.json.encode(body), "".join(f"{n}: {v}\r\n" for n, v in headers)
    head = (
        f"HTTP/1.1 {status} {status.phrase}\r\n{lines}"
        f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
    )
    return head.encode() + content
