"""The browser's part of the authorization code flow with PKCE (RFC 7636 and RFC 8252)."""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socket import AF_INET, AF_INET6
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, urlsplit

from authlib.common.security import generate_token
from authlib.oauth2.client import OAuth2Client
from authlib.oauth2.rfc6749.errors import MismatchingStateException, MissingCodeException
from authlib.oauth2.rfc6749.parameters import parse_authorization_code_response

from app.tokens.errors import AuthoriseAgain, BadConfiguration, TryLater
from app.tokens.oauth.request import is_loopback
from app.tokens.redaction import redact

_PAGE = b"Sluicegate has the provider's answer, and shows the result in its terminal.\n"


@dataclass(frozen=True, slots=True)
class Login:
    """One attempt to log in."""

    url: str
    redirect_uri: str
    state: str = field(repr=False)
    code_verifier: str = field(repr=False)

    def is_answered_by(self, redirected_to: str) -> bool:
        return query_of(redirected_to).get("state") == self.state

    def code_in(self, redirected_to: str) -> str:
        query = query_of(redirected_to)
        if query.get("error"):
            said = redact(f"{query['error']} {query.get('error_description', '')}", [])
            raise AuthoriseAgain(f"the provider did not authorise the client: {said}")
        try:
            return str(parse_authorization_code_response(redirected_to, self.state)["code"])
        except (MissingCodeException, ValueError):
            raise BadConfiguration(
                "the URL has no code; paste the whole address that the browser was sent to"
            ) from None
        except MismatchingStateException:
            raise BadConfiguration("the URL's state is that of another login") from None


def start_login(authorization_uri: str, client_id: str, scope: str, redirect_uri: str) -> Login:
    client = OAuth2Client(
        None, client_id, scope=scope, redirect_uri=redirect_uri, code_challenge_method="S256"
    )
    code_verifier = generate_token(64)
    url, state = client.create_authorization_url(authorization_uri, code_verifier=code_verifier)
    return Login(url, redirect_uri, state, code_verifier)


def query_of(url: str) -> dict[str, str]:
    return dict(parse_qsl(url.partition("#")[0].partition("?")[2], keep_blank_values=True))


def can_listen_on(redirect_uri: str) -> bool:
    parts = urlsplit(redirect_uri)
    return parts.scheme == "http" and is_loopback(parts.hostname or "")


@contextmanager
def listening(
    redirect_uri: str, start: Callable[[str], Login], timeout_s: float
) -> Iterator[tuple[Login, Callable[[], str]]]:
    """Yield the login, and a function that waits for the browser's redirect.

    A redirect URI with no port gets a free one, as RFC 8252 allows on loopback.
    """
    parts = urlsplit(redirect_uri)
    host = parts.hostname or ""
    answers: queue.SimpleQueue[str] = queue.SimpleQueue()

    class Handler(BaseHTTPRequestHandler):
        # Browsers open spare connections and leave them idle.
        timeout = 10

        def do_GET(self) -> None:
            # Any program on this machine can connect, so only the right state ends the wait.
            if not login.is_answered_by(self.path):
                self.send_error(404)
                return
            try:
                self.send_response(200)
                self.send_header("Content-Type", "text/plain")
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write(_PAGE)
            finally:
                answers.put(self.path)

        def log_message(self, format: str, *arguments: object) -> None:
            """The request line holds the code, so nothing is logged."""

    class Server(ThreadingTCPServer):
        address_family = AF_INET6 if ":" in host else AF_INET
        allow_reuse_address = daemon_threads = True

    def wait() -> str:
        try:
            return answers.get(timeout=timeout_s)
        except queue.Empty:
            raise TryLater(f"no browser came back within {timeout_s:g} s") from None

    try:
        server = Server((host, parts.port or 0), Handler)
    except OSError as error:
        raise BadConfiguration(
            f"sluicegate.redirect.uri: cannot listen on {parts.netloc}: {error.strerror}; "
            "free the port, or use --paste"
        ) from None
    with server:
        if not parts.port:
            netloc = f"{parts.netloc.removesuffix(':0')}:{server.server_address[1]}"
            redirect_uri = parts._replace(netloc=netloc).geturl()
        login = start(redirect_uri)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield login, wait
        finally:
            server.shutdown()
