"""The one way in which Sluicegate makes an HTTP request: within a total time and a size."""

import os
import re
import ssl
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from http.cookiejar import DefaultCookiePolicy
from typing import Any, Literal
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

UNTRUSTED = "the certificate is not trusted"

_MAX_REDIRECTS = 3
_MAX_REQUESTS = 64
#: Some networks, such as Azure's, silently forget a connection after 240 idle seconds.
_MAX_CONNECTION_AGE_S = 180.0
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")

#: After "unreachable", "untrusted" and "unusable", the server has not seen the request.
Failure = Literal["unreachable", "untrusted", "unusable", "timeout", "broken"]


class FetchError(Exception):
    """No reply came. The message never quotes the URL, which may hold a secret."""

    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(failure, message)
        self.failure = failure

    def __str__(self) -> str:
        return str(self.args[1])


@dataclass(frozen=True, slots=True)
class Fetched:
    status: int
    reason: str
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    #: Why the body is incomplete, such as "was cut short". Empty if it is whole.
    defect: str = ""


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Even with redirects off, requests would read a redirect's body without a limit."""


class _TlsAdapter(requests.adapters.HTTPAdapter):
    """Makes every HTTPS connection with one context, through the hooks that requests has for it."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        super().__init__(pool_maxsize=_MAX_REQUESTS)
        self._tls = tls

    def build_connection_pool_key_attributes(self, request: Any, *_: Any, **__: Any) -> Any:
        host, _pool = super().build_connection_pool_key_attributes(request, True)
        return host, {"ssl_context": self._tls, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """The context does the verifying. requests would add its own authorities to it here."""


def _default_authorities() -> str:
    return next(filter(None, map(os.getenv, _CA_VARIABLES)), requests.utils.DEFAULT_CA_BUNDLE_PATH)


def tls_context(ca_file: str | None = None, ca_pem: str | None = None) -> ssl.SSLContext:
    """Return a context that trusts only the given authorities, or else the default ones."""
    context, location = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ca_file or _default_authorities()
    if ca_pem:
        context.load_verify_locations(cadata=ca_pem)
    elif os.path.isdir(location):
        context.load_verify_locations(capath=location)
    else:
        context.load_verify_locations(location)
    return context


class HttpClient:
    """Safe to share between threads. It keeps connections open, and keeps no cookies."""

    def __init__(
        self, *, max_bytes: int, tls: ssl.SSLContext | None = None, use_https_proxy: bool = True
    ) -> None:
        """Plain HTTP never goes through a proxy from the environment, which could read it."""
        self._max_bytes = max_bytes
        self._use_https_proxy = use_https_proxy
        self._requests = threading.BoundedSemaphore(_MAX_REQUESTS)
        self._session, self._connected_at = _Session(), time.monotonic()
        self._session.trust_env = False
        self._session.verify = _default_authorities()
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=_MAX_REQUESTS))
        if tls:
            self._session.mount("https://", _TlsAdapter(tls))

    def get(self, url: str, headers: Mapping[str, str], *, timeout_s: float) -> Fetched:
        """Follow a few redirects, and return only a whole body. Raises FetchError."""
        deadline = time.monotonic() + timeout_s
        for _ in range(_MAX_REDIRECTS + 1):
            reply = self.request("GET", url, headers, timeout_s=deadline - time.monotonic())
            if not _is_redirect(reply.status, reply.headers):
                if reply.defect:
                    raise FetchError("broken", f"the reply {reply.defect}")
                return reply
            target = urljoin(url, reply.headers["Location"])
            if urlsplit(url).scheme == "https" and urlsplit(target).scheme != "https":
                raise FetchError("broken", "the server redirected from https to http")
            if self._session.should_strip_auth(url, target):  # type: ignore[no-untyped-call]
                headers = {name: text for name, text in headers.items() if name != "Authorization"}
            url = target
        raise FetchError("broken", f"the server redirected more than {_MAX_REDIRECTS} times")

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        *,
        timeout_s: float,
        socket_timeouts_s: tuple[float, float] | None = None,
    ) -> Fetched:
        """Send one request, once, and return what came back. Raises FetchError.

        `socket_timeouts_s` sets shorter limits for connecting and for each read.
        """
        deadline = time.monotonic() + timeout_s
        if timeout_s <= 0 or not self._requests.acquire(timeout=timeout_s):
            raise FetchError("unreachable", "earlier requests have used up the time")
        result: Future[Fetched] = Future()

        def run() -> None:
            try:
                result.set_result(
                    self._send(method, url, headers, body, deadline, socket_timeouts_s)
                )
            except Exception as error:
                result.set_exception(_explain(error))
            finally:
                self._requests.release()

        # A socket timeout covers neither a name look-up nor headers that trickle in. So the
        # request runs in a thread that can be left behind.
        try:
            threading.Thread(target=run, name="fetch", daemon=True).start()
        except RuntimeError:
            self._requests.release()
            raise FetchError("unusable", "no thread could be started") from None
        try:
            # The extra moment lets the thread report a partial body or a failed connection.
            return result.result(deadline - time.monotonic() + 0.25)
        except TimeoutError:
            raise FetchError("timeout", "no reply came in time") from None

    def close(self) -> None:
        self._session.close()

    def _send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        deadline: float,
        socket_timeouts_s: tuple[float, float] | None,
    ) -> Fetched:
        if time.monotonic() - self._connected_at > _MAX_CONNECTION_AGE_S:
            # This drops the idle connections. The session opens new ones as they are needed.
            self._connected_at = time.monotonic()
            self._session.close()
        may_use_proxy = self._use_https_proxy and urlsplit(url).scheme == "https"
        with self._session.request(
            method,
            url,
            data=body,
            headers=dict(headers),
            proxies=requests.utils.get_environ_proxies(url) if may_use_proxy else {},
            timeout=socket_timeouts_s or max(0.001, deadline - time.monotonic()),
            allow_redirects=False,
            stream=True,
        ) as response:
            status = response.status_code
            redirected = _is_redirect(status, response.headers)
            content, defect = (b"", "") if redirected else self._read(response, deadline)
            return Fetched(status, response.reason or "", response.headers, content, defect)

    def _read(self, response: requests.Response, deadline: float) -> tuple[bytes, str]:
        body = bytearray()
        try:
            while piece := response.raw.read1(64 * 1024, decode_content=True):
                body += piece
                if len(body) > self._max_bytes:
                    return bytes(body[: self._max_bytes]), f"is larger than {self._max_bytes} bytes"
                if time.monotonic() > deadline:
                    return bytes(body), "took too long to arrive"
        except (OSError, urllib3.exceptions.HTTPError):
            return bytes(body), "was cut short"
        return bytes(body), ""


def _is_redirect(status: int, headers: Mapping[str, str]) -> bool:
    return status in (301, 302, 303, 307, 308) and "Location" in headers


def _explain(error: Exception) -> FetchError:
    """Put a library's error in our own words, since its text quotes the URL."""
    cause = _root_cause(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return FetchError("untrusted", f"{UNTRUSTED}: {cause.verify_message}")
    if isinstance(cause, ssl.SSLError) and re.search("ALERT.*(CERT|CA$)", cause.reason or ""):
        return FetchError(
            "untrusted", f"the server wants a client certificate it trusts ({cause.reason})"
        )
    # This class also covers a refused connection and an unknown host name.
    if isinstance(cause, urllib3.exceptions.ConnectTimeoutError):
        reason = getattr(cause.__cause__, "strerror", None) or "timed out"
        return FetchError("unreachable", f"cannot connect: {reason}")
    if isinstance(error, requests.Timeout):
        return FetchError("timeout", "no reply came in time")
    if isinstance(error, requests.ConnectionError):
        return FetchError("broken", f"the connection failed ({type(cause).__name__})")
    hint = "check the URL, and the proxy and CA bundle named in the environment"
    return FetchError("unusable", f"the request cannot be sent ({type(error).__name__}); {hint}")


def _root_cause(error: BaseException) -> BaseException:
    if isinstance(error, urllib3.exceptions.MaxRetryError) and error.reason:
        return _root_cause(error.reason)
    inner = [argument for argument in error.args if isinstance(argument, BaseException)]
    return _root_cause(inner[0]) if inner else error
