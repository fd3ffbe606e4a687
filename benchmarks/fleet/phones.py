"""Thousands of HTTP clients in one thread, cheap enough to share the gateway's cores."""

import asyncio
import gc
import re
import socket
import time
from collections.abc import Awaitable, Callable
from itertools import cycle
from typing import NamedTuple

_GIVE_UP_S = 30.0
_UPLOAD_STEPS = 20
_RESEND_PAUSE_S = 1.0
#: A batch that gets no 200 within this time counts as refused for good.
_RESEND_FOR_S = 45.0
#: Replies are read after this many posts, or each further post would need a new connection.
_POSTS_PER_TURN = 200
#: A schedule that ends later than this was a lighter load than the one that is reported.
_MAX_LATE_S = 1.0
#: Once one address has some 14,000 connections, Linux searches for each further port for so long
#: that the phones would take a whole core. So they come from several loopback addresses.
_ADDRESSES = [f"127.0.0.{number}" for number in range(1, 17)]
_IP_BIND_ADDRESS_NO_PORT = 24
_LENGTH = re.compile(rb"\r\nContent-Length: (\d+)")


class Request(NamedTuple):
    head: bytes
    body: bytes = b""
    topic: str = ""
    records: int = 0


class Reply(NamedTuple):
    request: Request
    #: 0 if the connection failed, or no reply came.
    status: int
    has_retry_after: bool
    #: From the end of the upload, if that was slow, and otherwise from the wish to send.
    seconds: float
    ended_at: float


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport
    answered: asyncio.Future[bytes] | None = None

    def __init__(self) -> None:
        self._head = b""
        self._missing_bytes: int | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        if self._missing_bytes is None:
            self._head, is_whole, data = (self._head + data).partition(b"\r\n\r\n")
            if not is_whole:
                return
            length = _LENGTH.search(self._head)
            self._missing_bytes = int(length[1]) if length else 0
        self._missing_bytes -= len(data)
        if not self._missing_bytes:
            head, self._head, self._missing_bytes = self._head, b"", None
            self.answer(head)

    def connection_lost(self, exc: Exception | None) -> None:
        self.answer(b"")

    def answer(self, head: bytes) -> None:
        if self.answered and not self.answered.done():
            self.answered.set_result(head)


class Phones:
    """A request takes a kept-alive connection if one is free, and otherwise opens its own."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._addresses = cycle(_ADDRESSES)
        self._free: list[_Connection] = []

    async def connect(self) -> _Connection:
        loop, sock = asyncio.get_running_loop(), socket.socket()
        try:
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_IP, _IP_BIND_ADDRESS_NO_PORT, 1)
            sock.bind((next(self._addresses), 0))
            await loop.sock_connect(sock, ("127.0.0.1", self._port))
        except OSError:
            sock.close()
            raise
        return (await loop.create_connection(_Connection, sock=sock))[1]

    async def send(self, request: Request, *, upload_s: float = 0, anew: bool = False) -> Reply:
        """With `anew`, the request gets a new connection, which is then closed."""
        began, loop = time.monotonic(), asyncio.get_running_loop()
        while self._free and self._free[-1].transport.is_closing():
            self._free.pop()
        try:
            connection = self._free.pop() if self._free and not anew else await self.connect()
        except OSError:
            connection = None
        if connection is None or connection.transport.is_closing():
            return Reply(request, 0, False, time.monotonic() - began, time.monotonic())
        answered = connection.answered = loop.create_future()
        if upload_s:
            connection.transport.write(request.head)
            step = -(-len(request.body) // _UPLOAD_STEPS)
            for at in range(0, len(request.body), step):
                await asyncio.sleep(upload_s / _UPLOAD_STEPS)
                if not connection.transport.is_closing():
                    connection.transport.write(request.body[at : at + step])
            began = time.monotonic()
        else:
            connection.transport.write(request.head + request.body)
        timer = loop.call_later(_GIVE_UP_S, connection.answer, b"")
        head = await answered
        timer.cancel()
        if b"Connection: keep-alive" in head and not anew:
            self._free.append(connection)
        else:
            connection.transport.abort()
        now = time.monotonic()
        return Reply(request, int(head[9:12] or 0), b"Retry-After" in head, now - began, now)

    async def send_until_stored(self, request: Request) -> list[Reply]:
        """Return the reply to each attempt. The last is a 200, unless the phone gave up."""
        give_up_at, replies = time.monotonic() + _RESEND_FOR_S, [await self.send(request)]
        while replies[-1].status != 200 and time.monotonic() < give_up_at:
            await asyncio.sleep(_RESEND_PAUSE_S)
            replies.append(await self.send(request))
        return replies

    async def at_rate(
        self, request: Callable[[int], Request], per_s: float, seconds: float
    ) -> list[Reply]:
        """Send on schedule, however the gateway answers, as independent phones do."""
        began, tasks = time.monotonic(), []
        # A collection over so many tasks would stop all the phones at once.
        gc.disable()
        try:
            for number in range(int(per_s * seconds)):
                if (early_s := began + number / per_s - time.monotonic()) > 0:
                    await asyncio.sleep(max(early_s, 0.005))
                elif not number % _POSTS_PER_TURN:
                    await asyncio.sleep(0)
                tasks.append(asyncio.create_task(self.send(request(number))))
            late_s = time.monotonic() - began - seconds
            replies = [await task for task in tasks]
        finally:
            gc.enable()
        if late_s > _MAX_LATE_S:
            raise RuntimeError(f"The phones were {late_s:.1f} s late at {per_s:.0f} posts a second")
        return replies

    async def flat_out(
        self, request: Callable[[int], Request], connections: int, seconds: float
    ) -> list[Reply]:
        """Each connection sends its next request as soon as it has its reply."""
        ends, replies = time.monotonic() + seconds, list[Reply]()

        async def keep_sending(first: int) -> None:
            while time.monotonic() < ends:
                replies.append(await self.send(request(first + len(replies))))

        await asyncio.gather(*map(keep_sending, range(connections)))
        return replies

    async def while_probing(self, load: Awaitable[list[Reply]]) -> tuple[list[Reply], list[Reply]]:
        """Return the load's replies, and those of the liveness probes that were sent meanwhile."""
        probe = Request(b"GET /kafka/health/live HTTP/1.1\r\nHost: gateway\r\n\r\n")
        running, probes = asyncio.ensure_future(load), []
        while not running.done():
            probes.append(asyncio.create_task(self.send(probe, anew=True)))
            await asyncio.wait([running], timeout=0.25)
        return running.result(), await asyncio.gather(*probes)

    def hang_up(self) -> None:
        while self._free:
            self._free.pop().transport.abort()
