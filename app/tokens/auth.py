"""Bearer authentication for `requests`, from a token job."""

from __future__ import annotations

import logging
import os
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from app.tokens.errors import one_line

if TYPE_CHECKING:
    from requests import PreparedRequest, Response

    from app.tokens.grants.refresh import RefreshResult

_log = logging.getLogger(__name__)
_PAUSE_S = 30


class TokenAuth:
    """`requests.get(url, auth=TokenAuth("job.pull"))`. Threads may share one.

    Raises TokenError from the request if no valid token can be had.
    """

    def __init__(self, job_file: str | os.PathLike[str], *, min_valid_s: float | None = None):
        self._job_file = Path(job_file).absolute()
        self._min_valid_s = min_valid_s
        self._lock = threading.Lock()
        self._last: RefreshResult | None = None
        self._paused_until_epoch_s = 0.0
        self._renewal_refused_at_epoch_s = 0.0

    def token(self) -> str:
        """Return a valid access token, and refresh it first if it is due."""
        return self._token(rejected=None)

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token()}"
        request.hooks["response"].append(self._retry_if_unauthorized)
        return request

    def _token(self, rejected: str | None) -> str:
        from app.tokens.grants.refresh import RefreshOptions, refresh_job
        from app.tokens.store.grant import digest

        with self._lock:
            last = self._last
            if last is None or last.token.secret == rejected or self._is_due(last):
                options = RefreshOptions(
                    min_valid_s=self._min_valid_s,
                    tolerate_outage=True,
                    rejected=digest(rejected) if rejected else None,
                )
                last = self._last = refresh_job(self._job_file, options)
                # Neither an outage nor a token that is born expired may cost a request per call.
                pause_s = _PAUSE_S if last.action == "kept" or last.token.has_no_life else 0
                self._paused_until_epoch_s = time.time() + pause_s
                for warning in last.run_warnings:
                    _log.warning("%s", one_line(f"{self._job_file}: {warning}"))
            return last.token.secret

    def _is_due(self, last: RefreshResult) -> bool:
        now = time.time()
        paused = now < self._paused_until_epoch_s
        if last.token.is_grant_due(now) and not paused:
            return True
        # A token of unknown life serves until the API refuses it.
        if last.token.expires_at_epoch_s is None:
            return False
        if last.token.has_no_life:
            return not paused
        return not last.token.is_fresh(
            now, (self._min_valid_s or 0) if paused else last.min_valid_s
        )

    def _retry_if_unauthorized(self, response: Response, **send_options: Any) -> Response:
        # requests drops the header on a redirect to another host, which must get no token.
        sent = str(response.request.headers.get("Authorization", ""))
        if response.status_code != 401 or not sent.startswith("Bearer "):
            return response
        # An API that refuses every token must not cost one refresh for each request.
        if 0 <= time.time() - self._renewal_refused_at_epoch_s < _PAUSE_S:
            return response
        token = self._token(rejected=sent.removeprefix("Bearer "))
        # A streamed body is used up, so only the next request gains from the new token.
        if isinstance(response.request.body, str | bytes | None):
            again = response.request.copy()
            again.headers["Authorization"] = f"Bearer {token}"
            response.close()
            retried = response.connection.send(again, **send_options)
            retried.history.append(response)
            response = retried
        if response.status_code == 401:
            self._renewal_refused_at_epoch_s = time.time()
        return response
