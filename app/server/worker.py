"""gunicorn's threaded worker, with the gaps closed through which a slow client could stall it.

gunicorn parses each request and writes each reply. By itself it would also

1. give a thread to a connection before its headers have come, and wait for them without limit;
2. linger over a closing connection in its event loop, which stops all the others;
3. read a body in full blocks, which delays the records of a v3 stream.

For the first two, a connection is parked in the loop's selector. For the third, see `Body`. On its
way from there to a thread, a post passes admission, which sheds a flood, and the `StartQueue`.
"""

import errno
import io
import math
import os
import resource
import selectors
import signal
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from gunicorn.http.errors import LimitRequestHeaders
from gunicorn.workers.gthread import TConn, ThreadWorker

from app.server.connection import Body, Connection
from app.server.handover import handover
from app.server.http_errors import error_reply, shed_reply
from app.server.starts import StartQueue
from workers.telemetry.log import flush_logs

_HEAD_TIMEOUT_S = 20.0
_MAX_HEAD_BYTES = 64 * 1024
#: A thread waits this long for its connection's next request.
_NEXT_HEAD_S = 0.005
#: After this long it lets go in any case, since other connections may be waiting for a thread.
_KEEP_THREAD_S = 0.5
_MAX_PARKED_BYTES = 16 * 1024 * 1024
#: A client reads its refusal only after it has sent its body, so the rest of that is discarded.
_DISCARD_IDLE_S = 5.0
_DISCARD_TIMEOUT_S = 60.0
_MAX_DISCARDED_BYTES = 512 * 1024 * 1024
_MAX_SKIPPED_BYTES = 256 * 1024
#: In a flood, a post that has waited this long for its thread is shed too.
_STALE_S = 2.0
_STOP_WITHIN_S = 2.0
_SWEEP_S = 0.25
_RENEW_THREADS_S = 15.0
_ACCEPTS_PER_TURN = 1024
#: gunicorn takes a request's result as a future.
_KEEP_ALIVE: Future[bool] = Future()
_KEEP_ALIVE.set_result(True)


@dataclass(slots=True)
class _Parked:
    since: float
    deadline: float
    on_readable: Callable[[TConn], None]
    head: bytes = b""
    discarded_bytes: int = 0


class Worker(ThreadWorker):  # type: ignore[misc]
    alive: bool
    nr_conns: int
    worker_connections: int
    sockets: list[Any]
    tpool: ThreadPoolExecutor
    wsgi: Callable[..., Any]

    def run(self) -> None:
        #: The oldest comes first.
        self._parked: dict[TConn, _Parked] = {}
        self._swept_at, self._renewed_at = 0.0, time.monotonic()
        self._starts: StartQueue[TConn] = StartQueue(
            self._give_thread, lambda: self.method_queue.defer(self._starts.advance)
        )
        # The other descriptors are for the registry, the key servers and the pool.
        max_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.worker_connections = min(self.worker_connections, max_files * 3 // 4)
        self.wsgi = partial(_close_unless_read, self.wsgi)
        super().run()

    def accept(self, listener: Any) -> None:
        """In a flood each turn of the loop is long, so a probe could queue for many of them."""
        for _ in range(_ACCEPTS_PER_TURN):
            if not self._accept_one(listener):
                return

    def _accept_one(self, listener: Any) -> bool:
        if self.nr_conns >= self.worker_connections:
            return False
        try:
            accepted, address = listener.accept()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM):
                self.method_queue.defer(time.sleep, 0.01)
            return False
        accepted.setblocking(False)
        protocol = 0 if accepted.family == socket.AF_UNIX else socket.IPPROTO_TCP
        sock = Connection(accepted.family, socket.SOCK_STREAM, protocol, accepted.detach())
        sock.is_stopping = lambda: not self.alive
        conn = TConn(self.cfg, sock, address, listener.getsockname())
        sock.begin_request(time.monotonic())
        conn.init()
        self.nr_conns += 1
        self.enqueue_req(conn)
        return True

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
            self._start(conn, is_post=head.startswith(b"POST "))
        elif len(head) >= _MAX_HEAD_BYTES:
            self.handle_error(None, conn.sock, conn.client, LimitRequestHeaders("too large"))
            self._linger(conn)
        else:
            (parked or self._park(conn, _HEAD_TIMEOUT_S, self.enqueue_req)).head = head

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
        if self.nr_conns >= self.worker_connections:
            self._close_longest_idle(now)
        if now - self._renewed_at > _RENEW_THREADS_S:
            self._renew_threads(now)
        if now - self._swept_at < _SWEEP_S:
            return
        self._swept_at, held_bytes = now, 0
        for conn, parked in reversed(list(self._parked.items())):
            held_bytes += len(parked.head)
            is_late = now > (parked.deadline if self.alive else parked.since + _STOP_WITHIN_S)
            if is_late or (parked.head and held_bytes > _MAX_PARKED_BYTES):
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
        if handover.pool:
            handover.pool.activity.flush()
        flush_logs()
        os._exit(0)

    def _start(self, conn: TConn, *, is_post: bool) -> None:
        now, arrived_at, admission = time.monotonic(), conn.sock.arrived_at, handover.admission
        late_s = now - self._starts.earliest(arrived_at)
        if is_post and admission and admission.sheds(arrived_at, late_s, len(self._starts)):
            for each in (*self._starts.take_before(now - _STALE_S), conn):
                self._shed(each)
            return
        self._unpark(conn)
        if is_post:
            self._starts.add(conn, arrived_at)
        else:
            self._give_thread(conn)

    def _give_thread(self, conn: TConn) -> None:
        # If the system allows no further thread, the work stays queued for those that exist.
        with suppress(RuntimeError):
            self.tpool.submit(self._serve, conn)

    def _renew_threads(self, now: float) -> None:
        """Let the threads end once they have done their work, and start others as needed.

        A pool keeps every thread that a burst has needed, and uses them in turn. In each of them
        glibc caches up to 240 kB of freed memory, so a worker would grow for hours afterwards.
        """
        self._renewed_at, pool = now, self.get_thread_pool()
        # A pool for which the system allows no thread would never do its work.
        with suppress(RuntimeError):
            pool.submit(lambda: None)
            self.tpool.shutdown(wait=False)
            self.tpool = pool

    def _shed(self, conn: TConn) -> None:
        """Refuse a post unread. A new connection for each would cost more than the refusal."""
        left_bytes = _skippable_bytes(conn) if self.alive and self.cfg.keepalive else None
        reply = shed_reply(conn.sock.arrived_at, keep_alive=left_bytes is not None)
        is_sent = False
        with suppress(OSError):
            is_sent = conn.sock.send(reply) == len(reply)
        if left_bytes is None or not is_sent:
            self._linger(conn)
        else:
            self._skip(conn, left_bytes)

    def _skip(self, conn: TConn, left_bytes: int) -> None:
        """Discard the rest of a body, and then wait for the next request."""
        data = conn.sock.recv_now(left_bytes) if left_bytes else None
        left_bytes -= len(data or b"")
        if data == b"":
            self._close(conn)
        elif left_bytes:
            self._park(conn, _DISCARD_IDLE_S, partial(self._skip, left_bytes=left_bytes))
        else:
            self._park(conn, self.cfg.keepalive, self.enqueue_req)

    def _serve(self, conn: TConn) -> None:
        """Answer requests in a thread, and then hand the connection back to the loop."""
        self._starts.note_begun(conn)
        then: Callable[[TConn], None] = self._linger
        until = time.monotonic() + _KEEP_THREAD_S
        try:
            while self.handle(conn):
                if not (self.alive and time.monotonic() < until and _has_next_head(conn)):
                    then = partial(self.finish_request, fs=_KEEP_ALIVE)
                    break
        finally:
            self.method_queue.defer(then, conn)

    def _close_longest_idle(self, now: float) -> None:
        """Make room for a new connection, since gunicorn accepts none while it is full."""
        oldest = next(iter(self._parked), None)
        if oldest and now - self._parked[oldest].since > _SWEEP_S:
            self._close(oldest)
        elif self.keepalived_conns:
            self.keepalived_conns[0].timeout = now
            self.murder_keepalived()

    def _linger(self, conn: TConn) -> None:
        """Closing with unread input would reset the connection, and the reply could be lost."""
        try:
            conn.sock.shutdown(socket.SHUT_WR)
        except OSError:
            self._close(conn)
        else:
            self._park(conn, _DISCARD_IDLE_S, self._discard)

    def _discard(self, conn: TConn) -> None:
        parked, data = self._parked[conn], conn.sock.recv_now(256 * 1024)
        parked.discarded_bytes += len(data or b"")
        parked.deadline = min(parked.since + _DISCARD_TIMEOUT_S, time.monotonic() + _DISCARD_IDLE_S)
        if data == b"" or parked.discarded_bytes > _MAX_DISCARDED_BYTES:
            self._close(conn)

    def _park(self, conn: TConn, timeout_s: float, on_readable: Callable[[TConn], None]) -> _Parked:
        if not self._parked.pop(conn, None):
            self.poller.register(conn.sock, selectors.EVENT_READ, partial(self._wake, conn))
        now = time.monotonic()
        parked = self._parked[conn] = _Parked(now, now + timeout_s, on_readable)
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


def _skippable_bytes(conn: TConn) -> int | None:
    """Take the request whose headers have come. Return how much of its body has not.

    None means that the connection cannot serve another request at little cost.
    """
    try:
        request = next(conn.parser)
    except Exception:
        return None
    length = getattr(request.body.reader, "length", math.inf)
    request.body = io.BytesIO()
    left_bytes = length - len(conn.parser.unreader.take_buffered())
    is_waiting = any(name == "EXPECT" for name, _ in request.headers)
    is_plain = request.version == (1, 1) and not (is_waiting or request.should_close())
    return int(left_bytes) if is_plain and 0 <= left_bytes <= _MAX_SKIPPED_BYTES else None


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
