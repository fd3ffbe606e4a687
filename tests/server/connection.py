"""HTTP written by hand, for what a client library would not send or not show."""

import http.client
import json
import socket
from typing import NamedTuple, Self

_TIMEOUT_S = 30


class Reply(NamedTuple):
    status_code: int
    headers: http.client.HTTPMessage
    text: str


def chunk(data: bytes) -> bytes:
    """An empty one ends the body."""
    return b"%x\r\n%b\r\n" % (len(data), data)


def head(method: str, path: str, headers: dict[str, object]) -> bytes:
    lines = [f"{method} /kafka{path} HTTP/1.1", "Host: gateway"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode()


class Wire:
    """One connection."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), _TIMEOUT_S)
        self._input = self._socket.makefile("rb")
        self._answers = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._input.close()
        self._socket.close()

    def send(self, *parts: bytes) -> None:
        self._socket.sendall(b"".join(parts))

    def stop_sending(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def reply_head(self) -> Reply:
        status = int(self._input.readline().split()[1])
        return Reply(status, http.client.parse_headers(self._input), "")

    def reply(self) -> Reply:
        reply = self.reply_head()
        body = self._input.read(int(reply.headers.get("Content-Length", 0)))
        return reply._replace(text=body.decode())

    def entry(self) -> dict | None:
        """The next answer of a v3 stream, or None after its last chunk."""
        while b"\r\n" not in self._answers:
            size = int(self._input.readline(), 16)
            self._answers += self._input.read(size + 2)[:-2]
            if not size:
                assert not self._answers
                return None
        line, _, self._answers = self._answers.partition(b"\r\n")
        return json.loads(line)

    def rest(self) -> bytes:
        """All that arrives until the gateway closes the connection."""
        return self._input.read()
