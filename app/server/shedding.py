"""Decides which posts the event loop refuses unread, and words that refusal.

A refusal by the application, in a thread, costs about as much as a small post. At three times the
capacity, such refusals would leave no time for any work.
"""

import time
from http import HTTPStatus
from typing import Any

from msgspec.structs import replace

from app.errors import Reason, error_body
from app.overload.caps import CapReached
from app.overload.codel import CoDel
from app.proxy.context import new_trace
from app.proxy.cors import cors_headers
from app.proxy.metrics import count_outcome, count_request
from app.proxy.request_log import log_request
from app.publish.model import Outcome
from app.publish.refusal import Refusal
from app.server.connection import Connection
from app.server.http_errors import whole_reply
from app.services import Services

_OVERLOADED = Refusal(
    Reason.OVERLOADED, "The gateway has more work than it can do. Nothing was written."
)


class Shedding:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.codel = CoDel()

    def refusal(self, arrived_at: float) -> Refusal | None:
        """Judge a post whose headers have come. This never blocks."""
        # Small posts back up before they reach the loop, and large ones in the queue for the CPU.
        now = time.monotonic()
        delay_s = max(now - arrived_at, self._services.cpu.delay_s(now))
        if self.codel.refuses(delay_s, now):
            return _OVERLOADED
        try:
            self._services.caps.check_room()
        except CapReached as error:
            return Refusal.of(error)
        return None

    def reply(self, why: Refusal, client: Connection, sent: dict[str, str], is_kept: bool) -> bytes:
        """Log and count the post, and return the reply that the application would give it.

        `sent` has the request's headers, by their names in capitals.
        """
        environ: dict[str, Any] = {"REQUEST_METHOD": "POST", "gunicorn.socket": client}
        for name in ("ORIGIN", "USER-AGENT", "X-REQUEST-ID"):
            if name in sent:
                environ[f"HTTP_{name.replace('-', '_')}"] = sent[name]
        reason, outcome = why.check, Outcome(None, None, refusal=why)
        trace = replace(new_trace(environ), outcome=outcome)
        log_request(trace, None, environ, "publish", None, reason.status)
        count_outcome(outcome)
        count_request(self._services, "publish", reason.status, trace.queued_s)
        headers = [
            ("Connection", "keep-alive" if is_kept else "close"),
            ("Retry-After", "1"),
            ("X-Request-Id", trace.request_id),
            *cors_headers(environ, self._services.settings.server.cors_origins),
        ]
        body = error_body(reason.error, reason.error_code, why.message)
        return whole_reply(HTTPStatus(reason.status), headers, body)
