"""Download one key set, within a total deadline and a size."""

import threading
import time
from concurrent.futures import Future
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from app.auth.signing_keys import KeySetError

DEADLINE_S = 2.0
MAX_BYTES = 256 * 1024
_MAX_REDIRECTS = 3
_MAX_OVERDUE = 4


class Download:
    """Fetches one URL. Calls must not overlap."""

    def __init__(self, url: str, deadline_s: float = DEADLINE_S) -> None:
        self._url = url
        self._deadline_s = deadline_s
        self._threads = threading.BoundedSemaphore(_MAX_OVERDUE)
        self._late = f"no complete reply in {deadline_s:g} s"

    def __call__(self) -> bytes:
        # A socket timeout covers neither a name lookup nor headers that trickle in. So the
        # request runs in a thread that can be left behind, and only a few may be.
        if not self._threads.acquire(blocking=False):
            raise KeySetError("earlier requests are still waiting for a reply")
        result: Future[bytes] = Future()
        try:
            threading.Thread(target=self._run, args=(result,), name="key-get", daemon=True).start()
        except RuntimeError:
            self._threads.release()
            raise
        try:
            return result.result(self._deadline_s)
        except TimeoutError:
            raise KeySetError(self._late) from None

    def _run(self, result: Future[bytes]) -> None:
        # The libraries' messages quote the URL, so each failure gets our own words.
        try:
            result.set_result(self._get())
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            result.set_exception(KeySetError(self._late))
        except requests.exceptions.SSLError:
            result.set_exception(KeySetError("TLS failed; is the server's certificate trusted?"))
        except requests.ConnectionError:
            result.set_exception(KeySetError("the connection failed"))
        except Exception as error:
            result.set_exception(error)
        finally:
            self._threads.release()

    def _get(self) -> bytes:
        ends = time.monotonic() + self._deadline_s
        with requests.Session() as session:
            session.max_redirects = _MAX_REDIRECTS
            with session.get(
                self._url,
                headers={"Accept": "application/json", "Accept-Encoding": "identity"},
                timeout=self._deadline_s,
                stream=True,
                hooks={"response": _guard_redirect},
            ) as response:
                if response.status_code != 200:
                    raise KeySetError(f"the server answered {response.status_code}")
                body = bytearray()
                while chunk := response.raw.read1(16384, decode_content=True):
                    body += chunk
                    if len(body) > MAX_BYTES:
                        raise KeySetError(f"the reply is larger than {MAX_BYTES} bytes")
                    if time.monotonic() > ends:
                        raise KeySetError(self._late)
                return bytes(body)


def _guard_redirect(response: requests.Response, **_: Any) -> None:
    if response.is_redirect:
        # requests would read the redirect's body, however long.
        response.close()
        target = urljoin(response.url, response.headers["Location"])
        if urlsplit(response.url).scheme == "https" and urlsplit(target).scheme != "https":
            raise KeySetError("the server redirected from https to http")
