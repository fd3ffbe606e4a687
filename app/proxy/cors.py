"""What lets a browser app from one of `server.corsOrigins` post, and read the replies."""

import re
from collections.abc import Collection
from wsgiref.types import WSGIEnvironment

from flask import Flask
from flask_cors import CORS

_REQUEST_HEADERS = [
    "Authorization",
    "Content-Encoding",
    "Content-Type",
    "Idempotency-Key",
    "RADAR-Project",
    "X-Request-Id",
]
_REPLY_HEADERS = ["Retry-After", "WWW-Authenticate", "X-Request-Id"]


def allow_origins(app: Flask, origins: Collection[str]) -> None:
    CORS(
        app,
        origins=[re.compile(re.escape(origin) + r"\Z") for origin in origins],
        allow_headers=_REQUEST_HEADERS,
        expose_headers=_REPLY_HEADERS,
        methods=["GET", "HEAD", "POST", "OPTIONS"],
        always_send=False,
        max_age=3600,
    )


def cors_headers(environ: WSGIEnvironment, origins: Collection[str]) -> list[tuple[str, str]]:
    """Return the headers for a reply to a post that never reaches Flask."""
    if (origin := environ.get("HTTP_ORIGIN")) not in origins:
        return []
    return [
        ("Access-Control-Allow-Origin", str(origin)),
        ("Access-Control-Expose-Headers", ", ".join(_REPLY_HEADERS)),
        ("Vary", "Origin"),
    ]
