"""gunicorn's threaded worker, changed so that a slow client holds no thread and stops no loop.

The stock worker gives a thread to a connection before its headers have come, waits for them
without limit, and lingers over a closing connection in its event loop. Here such connections are
parked in the loop's selector instead. This leans on gunicorn's internals, so its version is pinned.
"""

import errno
import os
import selectors
import socket
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from gunicorn.http.errors import LimitRequestHeaders
from gunicorn.workers.gthread import STOP_KEEPALIVE_LINGER, TConn, ThreadWorker

from app.server.connection import Connection
from app.server.exchange import Exchange, base_environ, failure_reply
from app.server.head import read_head
from workers.tuning import tune_process

_HEAD_TIMEOUT_S = 20.0
_STAY_S = 0.02
_MOST_HEAD_BYTES = 64 * 1024
#: A client reads its refusal only after it has sent its body, so the rest of that is discarded.
_DISCARD_IDLE_S = 5.0
_DISCARD_TIMEOUT_S = 60.0
_MOST_DISCARDED_BYTES = 512 * 1024 * 1024
_INCOMPLETE = object()


@dataclass(slots=True)
class _Parked:
    deadline: float
    #: For a closing connection: when to give up even if bytes keep coming, and how many have.
    last_deadline: float = 0.0
    discarded_bytes: int = 0


class Worker(ThreadWorker):  # type: ignore[misc]
    alive: bool
    nr_conns: int
    sockets: list[Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._parked: dict[TConn, _Parked] = {}
        self._swept_at = 0.0
        self._in_threads = 0
        self._most_staying = self.cfg.threads // 4
        self._stopping_since: float | None = None

    def run(self) -> None:
        # gunicorn reads two dozen settings for each request, each through two method calls.
        self.cfg.__dict__.update({name: each.get() for name, each in self.cfg.settings.items()})
        tune_process()
        super().run()

    def handle_quit(self, sig: int, frame: object) -> None:
        """Ctrl-C. gunicorn's handler takes a lock that the interrupted code may be holding."""
        os._exit(0)

    def set_accept_enabled(self, enabled: bool) -> None:
        super().set_accept_enabled(enabled)
        if not enabled and (not self.alive or self.ppid != os.getppid()):
            self.alive = False
            # An open listener would queue connections that nobody answers. Refused ones are
            # safe for a proxy to send elsewhere.
            for listener in self.sockets:
                while self.nr_conns < self.worker_connections and self.accept(listener):
                    pass
                listener.close()
            self.sockets = []

    def accept(self, listener: Any) -> bool:
        try:
            accepted, address = listener.accept()
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.ECONNABORTED):
                raise
            return False
        sock = Connection(fileno=accepted.detach())
        sock.settimeout(0)
        sock.is_stopping = lambda: not self.alive
        conn = TConn(self.cfg, sock, address, listener.getsockname())
        conn.init()
        conn.head_deadline = None
        conn.environ = base_environ(sock)
        self.nr_conns += 1
        self.enqueue_req(conn)
        return True

    def enqueue_req(self, conn: TConn) -> None:
        self._in_threads += 1
        super().enqueue_req(conn)

    def handle(self, conn: TConn) -> object:
        """Runs in a thread."""
        while (result := self._serve_one(conn)) is True:
            # The way back through the loop and the thread pool costs as much as a small request,
            # so a thread stays with a busy connection for as long as most threads are free.
            may_stay = self.alive and self._in_threads <= self._most_staying
            if not (may_stay and conn.sock.readable_within(_STAY_S)):
                break
        return result

    def _serve_one(self, conn: TConn) -> object:
        """Gives the thread back at once if the headers are not all there."""
        unreader = conn.parser.unreader
        head = unreader.take_buffered()
        try:
            if b"\r\n\r\n" not in head:
                if not (more := conn.sock.recv(_MOST_HEAD_BYTES)):
                    return False
                head += more
        except BlockingIOError:
            pass
        except OSError:
            return False
        if b"\r\n\r\n" not in head and b"\n\n" not in head:
            unreader.unread(head)
            if len(head) < _MOST_HEAD_BYTES:
                return _INCOMPLETE
            self.handle_error(None, conn.sock, conn.client, LimitRequestHeaders("too large"))
            return False
        conn.head_deadline = exchange = None
        try:
            exchange = Exchange(
                read_head(head, self.cfg, unreader, conn.client), unreader, conn.sock
            )
            return exchange.run(self.wsgi, conn.environ)
        except OSError:
            pass  # The client has gone, or has stopped reading.
        except Exception as error:
            if not (exchange and exchange.has_begun):
                self.handle_error(None, conn.sock, conn.client, error)
        return False

    def finish_request(self, conn: TConn, fs: Future[object]) -> None:
        self._in_threads -= 1
        result = False if fs.cancelled() or fs.exception() else fs.result()
        now = time.monotonic()
        if result is _INCOMPLETE:
            conn.head_deadline = conn.head_deadline or now + _HEAD_TIMEOUT_S
            self._park(conn, _Parked(conn.head_deadline), self._resume)
        elif result:
            super().finish_request(conn, fs)
        else:
            try:
                conn.sock.shutdown(socket.SHUT_WR)
            except OSError:
                self._close(conn)
            else:
                parked = _Parked(now + _DISCARD_IDLE_S, now + _DISCARD_TIMEOUT_S)
                self._park(conn, parked, self._discard)

    def _park(self, conn: TConn, parked: _Parked, on_readable: Any) -> None:
        self._parked[conn] = parked
        self.poller.register(conn.sock, selectors.EVENT_READ, partial(on_readable, conn))

    def _unpark(self, conn: TConn) -> None:
        del self._parked[conn]
        self.poller.unregister(conn.sock)

    def _close(self, conn: TConn) -> None:
        if conn in self._parked:
            self._unpark(conn)
        self.nr_conns -= 1
        conn.close()

    def _resume(self, conn: TConn, _: object) -> None:
        self._unpark(conn)
        self.enqueue_req(conn)

    def _discard(self, conn: TConn, _: object) -> None:
        parked = self._parked[conn]
        try:
            size = len(conn.sock.recv(1024 * 1024))
        except BlockingIOError:
            return
        except OSError:
            size = 0
        parked.discarded_bytes += size
        parked.deadline = min(parked.last_deadline, time.monotonic() + _DISCARD_IDLE_S)
        if not size or parked.discarded_bytes > _MOST_DISCARDED_BYTES:
            self._close(conn)

    def murder_pending(self) -> None:
        """Called on every turn of the loop."""
        now = time.monotonic()
        if now - self._swept_at < 0.5:
            return
        self._swept_at = now
        if not self.alive:
            self._stopping_since = self._stopping_since or now
        out_of_time = now - (self._stopping_since or now) > STOP_KEEPALIVE_LINGER
        for conn, parked in list(self._parked.items()):
            if out_of_time or now > parked.deadline:
                self._close(conn)

    def handle_error(self, req: Any, client: Connection, addr: Any, exc: BaseException) -> None:
        """gunicorn's own answers with a page, and logs the offending header, token and all."""
        text, reply = failure_reply(exc)
        self.log.warning("Answered %s", text)
        with suppress(OSError):
            client.sendall(reply)
