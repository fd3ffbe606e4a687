"""gunicorn's threaded worker, with the gaps closed through which a slow client could stall it.

gunicorn parses each request and writes each reply. By itself it would also

1. give a thread to a connection before its headers have come, and wait for them without limit;
2. linger over a closing connection in its event loop, which stops all the others;
3. read a body in full blocks, which delays the records of a v3 stream.

For the first two, a connection is parked in the loop's selector. For the third, see `Body`. Under
overload, the loop itself refuses a post unread: see `Shedding`.
"""

import errno
import os
import resource
import selectors
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from gunicorn.http.errors import LimitRequestHeaders
from gunicorn.workers.gthread import STOP_KEEPALIVE_LINGER, TConn, ThreadWorker

from app.proxy.context import EXTENSION
from app.proxy.upload import IDLE_S
from app.publish.refusal import Refusal
from app.server import handover
from app.server.connection import Body, Connection, never_wait
from app.server.http_errors import error_reply
from app.server.shedding import Shedding
from app.server.threads import ThreadPool
from workers.telemetry.log import flush_logs

_MAX_HEAD_BYTES = 64 * 1024
#: A thread waits this long for its connection's next request.
_NEXT_HEAD_S = 0.005
#: The most that the unfinished headers of all parked connections may take.
_MAX_PARKED_BYTES = 16 * 1024 * 1024
_MAX_DISCARDED_BYTES = 1024 * 1024
_SWEEP_S = 0.25


@dataclass(slots=True)
class _Parked:
    since: float
    timeout_s: float
    on_readable: Callable[[TConn], None]
    head: bytes = b""


class Worker(ThreadWorker):  # type: ignore[misc]
    alive: bool
    nr_conns: int
    worker_connections: int
    sockets: list[Any]
    tpool: ThreadPool
    wsgi: Any

    def get_thread_pool(self) -> ThreadPool:
        return ThreadPool(self.cfg.threads)

    def run(self) -> None:
        #: The oldest comes first.
        self._parked: dict[TConn, _Parked] = {}
        self._returned: deque[Callable[[], None]] = deque()
        self._swept_at = self._alive_at = 0.0
        self._shedding = Shedding(self.wsgi.extensions[EXTENSION])
        # The other descriptors are for the registry, the key servers and the pool.
        max_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.worker_connections = min(self.worker_connections, max_files * 3 // 4)
        self.wsgi = partial(_close_unless_read, self.wsgi)
        super().run()

    def accept(self, listener: Any) -> None:
        """Take one connection in each turn of the loop, so that the web workers share a burst.

        If that one has had to wait, no other worker is free, and those behind it are taken too.
        """
        began = time.monotonic()
        while (sock := self._accept_one(listener)) and sock.arrived_at < began:
            pass

    def _accept_one(self, listener: Any) -> Connection | None:
        if self.nr_conns >= self.worker_connections:
            return None
        try:
            accepted, address = listener.accept()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM):
                self.method_queue.defer(time.sleep, 0.01)
            return None
        accepted.setblocking(False)
        protocol = 0 if accepted.family == socket.AF_UNIX else socket.IPPROTO_TCP
        sock = Connection(accepted.family, socket.SOCK_STREAM, protocol, accepted.detach())
        sock.is_stopping = lambda: not self.alive
        conn = TConn(self.cfg, sock, address, listener.getsockname())
        sock.begin_request()
        conn.init()
        self.nr_conns += 1
        self.enqueue_req(conn)
        return sock

    def enqueue_req(self, conn: TConn) -> None:
        """Give the connection a thread once its headers have come, and park it until then."""
        parked, unreader = self._parked.get(conn), conn.parser.unreader
        head = parked.head if parked else unreader.take_buffered()
        more = None if _is_whole(head) else conn.sock.recv_now(_MAX_HEAD_BYTES - len(head))
        head += more or b""
        if more == b"":
            self._close(conn)
        elif _is_whole(head):
            unreader.unread(head)
            conn.sock.begin_request()
            if head.startswith(b"POST ") and (why := self._shedding.refusal(conn.sock.arrived_at)):
                self._refuse(conn, why)
            else:
                self._unpark(conn)
                self.tpool.submit(partial(self._serve, conn))
        elif len(head) >= _MAX_HEAD_BYTES:
            self.handle_error(None, conn.sock, conn.client, LimitRequestHeaders("too large"))
            self._linger(conn)
        else:
            # The time for the headers runs from their first byte.
            (parked if parked and parked.head else self._park(conn, self.enqueue_req)).head = head

    def handle_request(self, req: Any, conn: TConn) -> bool:
        req.body = Body(req.body.reader)
        conn.sock.close_after_reply = req.force_close
        return bool(super().handle_request(req, conn))

    def handle_error(self, req: Any, client: Connection, addr: Any, exc: BaseException) -> None:
        """gunicorn's own answers with a page, and logs the offending header, token and all."""
        text, reply = error_reply(exc)
        self.log.warning("Answered %s", text)
        with suppress(OSError):
            client.send(reply)

    def murder_pending(self) -> None:
        """Called at the end of each turn of the loop, when no event is left to dispatch."""
        now = time.monotonic()
        if self.alive:
            self._alive_at = now
        # gunicorn accepts no connection while it is full, so the longest idle one makes room.
        oldest = (
            next(iter(self._parked), None) if self.nr_conns >= self.worker_connections else None
        )
        if oldest and now - self._parked[oldest].since > _SWEEP_S:
            self._close(oldest)
        if now - self._swept_at < _SWEEP_S:
            return
        self._swept_at, held_bytes = now, 0
        for conn, parked in reversed(list(self._parked.items())):
            held_bytes += len(parked.head)
            is_late = now - parked.since > parked.timeout_s
            is_stopped = now - max(parked.since, self._alive_at) > STOP_KEEPALIVE_LINGER
            if is_late or is_stopped or (parked.head and held_bytes > _MAX_PARKED_BYTES):
                self._close(conn)

    def set_accept_enabled(self, enabled: bool) -> None:
        super().set_accept_enabled(enabled)
        if not enabled and (not self.alive or self.ppid != os.getppid()):
            self.alive = False
            # An open listener would queue connections that nobody answers. Refused ones are
            # safe for a proxy to send elsewhere.
            for listener in self.sockets:
                while self._accept_one(listener):
                    pass
                listener.close()
            self.sockets = []

    def handle_quit(self, sig: int, frame: object) -> None:
        """Ctrl-C. gunicorn's handler would wait for every request in progress."""
        for number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)
        if kafka := handover.inherited.kafka:
            kafka.close()
        flush_logs()
        os._exit(0)

    def _serve(self, conn: TConn) -> None:
        """Answer requests in a thread, and then hand the connection back to the loop."""
        then: Callable[[TConn], None] = self._linger
        try:
            while self.handle(conn):
                # The next request bypasses the loop's queue only while nobody is waiting there.
                is_busy = self.tpool.backlog or self._shedding.codel.is_late
                if is_busy or not (self.alive and _has_next_head(conn)):
                    then = self._keep_alive
                    break
        finally:
            self._returned.append(partial(then, conn))
            self.method_queue.defer(self._take_back)

    def _take_back(self) -> None:
        """Take back every connection whose thread has finished with it.

        gunicorn runs only 50 deferred calls in each turn of its loop. Connections would queue
        behind that limit, where CoDel cannot see how long they wait.
        """
        while self._returned:
            self._returned.popleft()()

    def _refuse(self, conn: TConn, refusal: Refusal) -> None:
        """Answer a post in the loop. Its connection is kept if the whole body has come already."""
        conn.sock.read_timeout = never_wait
        try:
            request = next(conn.parser)
            request.body = body = Body(request.body.reader)
            body.discard(_MAX_DISCARDED_BYTES)
            is_kept = body.is_finished and self.alive and not request.should_close()
            reply = self._shedding.reply(refusal, conn.sock, dict(request.headers), is_kept)
            is_kept &= conn.sock.send(reply) == len(reply)
        except Exception as error:
            self.handle_error(None, conn.sock, conn.client, error)
            is_kept = False
        (self._keep_alive if is_kept else self._linger)(conn)

    def _keep_alive(self, conn: TConn) -> None:
        if conn.parser.unreader.buf.getvalue():
            # The next request has been read already, so the selector would never report it.
            self._unpark(conn)
            self.method_queue.defer(self.enqueue_req, conn)
        else:
            self._park(conn, self.enqueue_req, self.cfg.keepalive)

    def _linger(self, conn: TConn) -> None:
        """Closing with unread input would reset the connection, and the reply could be lost."""
        try:
            conn.sock.shutdown(socket.SHUT_WR)
        except OSError:
            self._close(conn)
        else:
            self._park(conn, self._discard)

    def _discard(self, conn: TConn) -> None:
        """A phone reads its refusal only after it has sent its body, which may take long."""
        if conn.sock.recv_now(256 * 1024) == b"":
            self._close(conn)
        elif self.alive:
            self._park(conn, self._discard)

    def _park(
        self, conn: TConn, on_readable: Callable[[TConn], None], timeout_s: float = IDLE_S
    ) -> _Parked:
        if not self._parked.pop(conn, None):
            self.poller.register(conn.sock, selectors.EVENT_READ, partial(self._wake, conn))
        parked = self._parked[conn] = _Parked(time.monotonic(), timeout_s, on_readable)
        return parked

    def _wake(self, conn: TConn, _: object) -> None:
        self._parked[conn].on_readable(conn)

    def _unpark(self, conn: TConn) -> None:
        if self._parked.pop(conn, None):
            self.poller.unregister(conn.sock)

    def _close(self, conn: TConn) -> None:
        self._unpark(conn)
        self.nr_conns -= 1
        conn.close()


def _is_whole(head: bytes) -> bool:
    return b"\r\n\r\n" in head or b"\n\n" in head


def _has_next_head(conn: TConn) -> bool:
    """A busy proxy reuses a connection at once, and parking it would cost more than this wait."""
    unreader, began = conn.parser.unreader, time.monotonic()
    head = unreader.take_buffered() or conn.sock.recv_within(_NEXT_HEAD_S, _MAX_HEAD_BYTES)
    unreader.unread(head)
    if is_whole := _is_whole(head):
        conn.sock.begin_request(began)
    return is_whole


def _close_unless_read(app: Callable[..., Any], environ: dict[str, Any], start: Any) -> Any:
    """With any of the body unread, nobody knows where the next request starts."""
    body, sock = environ["wsgi.input"], environ["gunicorn.socket"]
    reply = app(environ, start)
    if not body.is_finished:
        sock.close_after_reply()
    del sock.close_after_reply
    return reply
