"""A token endpoint on loopback that answers as a test tells it to."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Received:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode(), keep_blank_values=True))

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))


@dataclass
class Answer:
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    reason: str | None = None


HANG_UP = object()


def token(number=1, **more):
    return {"access_token": f"access-token-{number}", "expires_in": 3600} | more


class Rotating:
    """Single-use refresh tokens. Using one twice revokes the grant, as Oura or Auth0 would."""

    def __init__(self, first="refresh-token-0", shape=lambda reply: reply):
        self.live = first
        self.issued = 0
        self.shape = shape

    def __call__(self, request):
        if self.live is None or (request.form | request.query).get("refresh_token") != self.live:
            self.live = None
            return Answer({"error": "invalid_grant"}, 400)
        self.issued += 1
        self.live = f"refresh-token-{self.issued}"
        return self.shape(token(self.issued, refresh_token=self.live))


class Accounts:
    """Many rotating grants. `refresh-ana-3` is the fourth of Ana's, and any reuse ends them."""

    def __init__(self, *names):
        self.live = dict.fromkeys(names, 0)
        self.lost = set()

    def token(self, name):
        return f"refresh-{name}-{self.live[name]}"

    def __call__(self, request):
        sent = request.form.get("refresh_token") or request.form["code"]
        name = sent.split("-")[1]
        if name in self.lost or sent != self.token(name):
            self.lost.add(name)
            return Answer({"error": "invalid_grant"}, 400)
        self.live[name] += 1
        access_token = f"access-{name}-{self.live[name]}"
        return {"access_token": access_token, "expires_in": 3600, "refresh_token": self.token(name)}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class Provider:
    def __init__(self, tls=None, port=0):
        self.requests = []
        self._answers = [lambda request: token(len(self.requests))]
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.provider = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def answers(self, *answers):
        """Each is an Answer, a body or a function of the request. The last one repeats."""
        self._answers = list(answers)

    def next_answer(self, request):
        self.requests.append(request)
        answer = self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]
        answer = answer(request) if callable(answer) else answer
        return answer if answer is HANG_UP or isinstance(answer, Answer) else Answer(answer)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Received(self.command, self.path, self.headers, sent)
        answer = self.server.provider.next_answer(request)
        if answer is HANG_UP:
            return
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body)} | answer.headers
        with suppress(ConnectionError):
            self.send_response(answer.status, answer.reason)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *arguments):
        pass
