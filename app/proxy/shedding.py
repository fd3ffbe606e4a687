"""Refuses a post unread while the web worker is overloaded or full.

It is WSGI middleware, because a refusal through Flask costs half as much as a small post. At three
times the capacity, such refusals would leave no time for any work.
"""

import time
from collections.abc import Iterable
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from msgspec.json import encode
from msgspec.structs import replace

from app.errors import Overloaded, error_body
from app.overload.codel import CoDel
from app.proxy.context import arrival, new_trace
from app.proxy.cors import cors_headers
from app.proxy.media import JSON
from app.proxy.metrics import count_outcome, count_request
from app.proxy.request_log import log_request
from app.proxy.upload import discard_body
from app.publish.model import Outcome
from app.publish.refusal import Refusal
from app.services import Services


class Shedding:
    def __init__(self, app: WSGIApplication, services: Services) -> None:
        self._app = app
        self._services = services
        self._codel = CoDel()

    def __call__(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if environ["REQUEST_METHOD"] == "POST":
            try:
                self._check(arrival(environ))
            except Overloaded as error:
                return self._refuse(Refusal.of(error), environ, start)
        return self._app(environ, start)

    def _check(self, arrived_at: float) -> None:
        # Small posts back up before they reach a thread, and large ones in the queue for the CPU.
        now = time.monotonic()
        delay_s = max(now - arrived_at, self._services.cpu.delay_s(now))
        if self._codel.refuses(arrived_at, delay_s, now):
            raise Overloaded("The gateway has more work than it can do. Nothing was written.")
        self._services.caps.check_room()

    def _refuse(
        self, refusal: Refusal, environ: WSGIEnvironment, start: StartResponse
    ) -> Iterable[bytes]:
        reason, outcome = refusal.check, Outcome(None, None, refusal=refusal)
        trace = replace(new_trace(environ), outcome=outcome)
        discard_body(environ)
        body = encode(error_body(reason.error, reason.error_code, refusal.message))
        headers = [
            ("Content-Type", JSON),
            ("Content-Length", str(len(body))),
            ("Retry-After", "1"),
            ("X-Request-Id", trace.request_id),
            *cors_headers(environ, self._services.settings.server.cors_origins),
        ]
        start(f"{reason.status} {HTTPStatus(reason.status).phrase}", headers)
        log_request(trace, None, environ, "publish", None, reason.status)
        count_outcome(outcome)
        count_request(self._services, "publish", reason.status, trace.queued_s)
        return [body]
