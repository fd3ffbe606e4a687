"""A TCP relay on loopback that makes a test's server seem far away, or its network forgetful."""

import asyncio
import math
import threading
from contextlib import suppress
from typing import Self

from tests.support.daemon import unused_port


class Relay:
    """Set `target_port` before the first connection."""

    target_port: int

    def __init__(self, round_trip_s: float, forget_after_s: float = math.inf) -> None:
        """A connection that has been idle for `forget_after_s` silently drops all further data."""
        self._forget_after_s = forget_after_s
        self.port = unused_port()
        self._one_way_s = round_trip_s / 2

    def __enter__(self) -> Self:
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()))
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    async def _serve(self) -> None:
        server = await asyncio.start_server(self._connect, "127.0.0.1", self.port)
        await asyncio.to_thread(self._stopped.wait)
        server.close()

    async def _connect(self, reader, writer) -> None:
        with suppress(OSError, asyncio.CancelledError):
            # TCP's own handshake takes a round trip.
            await asyncio.sleep(2 * self._one_way_s)
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target_port)
            used = {"at": asyncio.get_running_loop().time()}
            directions = (reader, far_writer), (far_reader, writer)
            await asyncio.gather(*(self._copy(*each, used) for each in directions))

    async def _copy(self, reader, writer, used) -> None:
        loop = asyncio.get_running_loop()
        try:
            while data := await reader.read(65536):
                if loop.time() - used["at"] > self._forget_after_s:
                    continue
                used["at"] = loop.time()
                loop.call_later(self._one_way_s, writer.write, data)
            await asyncio.sleep(self._one_way_s)
        finally:
            writer.close()
