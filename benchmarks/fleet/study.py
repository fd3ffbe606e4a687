"""One load's own broker, registry and gateway, with the posts of a study's participants."""

import asyncio
import gzip
import json
import os
import random
import time
from collections import Counter
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from app.demo.issuer import Issuer
from benchmarks.fleet.phones import Phones, Reply, Request
from benchmarks.loads import acceleration
from benchmarks.rounds import Auditor
from tests.support import radar, services
from tests.support.gateway import Gateway, descendants, proportional_mib
from tests.support.kafka_mock import FaultyBroker
from tests.support.samples import Sampler
from tests.support.site import JSON_V2, Site, Topic, key

T = TypeVar("T")

_USER = "@user@"


class SlowRegistry(services.Registry):
    delay_s = 0.0

    def answer(self, request: services.Request) -> services.Reply:
        # Requests wait side by side, as they do for a distant server.
        self._lock.release()
        time.sleep(self.delay_s)
        self._lock.acquire()
        return super().answer(request)


class Study:
    phones: Phones

    def __init__(self, broker: FaultyBroker, registry: SlowRegistry, issuer: Issuer) -> None:
        self.broker = broker
        self.registry = registry
        self._site = Site(broker, registry, issuer)
        self._token = lru_cache(maxsize=None)(lambda user: issuer.token(sub=user))
        self._batches: dict[tuple[str, int], bytes] = {}

    def topics(self, count: int, **options: Any) -> list[Topic]:
        """Make topics of phones' acceleration."""
        schema = radar.record_schemas()[radar.ACCELERATION]
        return [self._site.topic(schema, **options) for _ in range(count)]

    def varied_topics(self, count: int) -> list[Topic]:
        """Make topics that each have another of RADAR's schemas."""
        return [self._site.topic(schema) for schema in [*radar.record_schemas().values()][:count]]

    def post(self, sender: int, topic: Topic, records: int, *, packed: bool = True) -> Request:
        user = f"participant-{sender:06}"
        body = self._batch(topic, records).replace(_USER.encode(), user.encode())
        body = gzip.compress(body, 6) if packed else body
        lines = [
            f"POST /kafka/topics/{topic.name} HTTP/1.1",
            "Host: gateway",
            f"Authorization: Bearer {self._token(user)}",
            f"Content-Type: {JSON_V2}",
            f"Content-Encoding: {'gzip' if packed else 'identity'}",
            f"Content-Length: {len(body)}",
        ]
        return Request("\r\n".join([*lines, "", ""]).encode(), body, topic.name, records)

    def plain_post(self, sender: int, topic: Topic, size_bytes: int) -> Request:
        """Make an uncompressed post of at least this size."""
        record_bytes = len(self.post(sender, topic, 100, packed=False).body) // 100
        return self.post(sender, topic, size_bytes // (record_bytes - 1) + 1, packed=False)

    @contextmanager
    def serving(self, directory: Path) -> Iterator[None]:
        """Run a gateway with default settings and two web workers."""
        with Gateway(directory, self._site.gateway_file()) as self._gateway:
            self._gateway.wait_for_workers()
            self._lower_priority()
            self.phones = Phones(self._gateway.port)
            yield
            self.phones.hang_up()

    def memory_mib(self) -> float:
        master = self._gateway.master.pid
        return proportional_mib([master, *descendants(master)])

    async def with_peak_memory(self, load: Awaitable[T]) -> tuple[T, float]:
        running, peak_mib = asyncio.ensure_future(load), 0.0
        while not running.done():
            await asyncio.wait([running], timeout=0.5)
            peak_mib = max(peak_mib, await asyncio.to_thread(self.memory_mib))
        return running.result(), peak_mib

    def audit(self, replies: Iterable[Reply]) -> None:
        """Raise unless Kafka has exactly the records of the posts that got 200."""
        self.broker.set_delay(0)
        acknowledged, in_doubt = Counter[str](), Counter[str]()
        for reply in replies:
            counts = acknowledged if reply.status == 200 else in_doubt
            counts[reply.request.topic] += reply.request.records * (reply.status != 503)
        with closing(Auditor(self.broker.bootstrap)) as auditor:
            for topic, count in acknowledged.items():
                stored = sum(auditor.end_offsets(topic).values())
                if not count <= stored <= count + in_doubt[topic]:
                    raise RuntimeError(f"{count} records were acknowledged, but Kafka has {stored}")

    def _lower_priority(self) -> None:
        """Hundreds of the gateway's threads would starve the one that plays all the phones."""
        master = self._gateway.master.pid
        for pid in (master, *descendants(master)):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(ProcessLookupError):
                    os.setpriority(os.PRIO_PROCESS, int(thread), 10)

    def _batch(self, topic: Topic, records: int) -> bytes:
        if (topic.name, records) not in self._batches:
            if topic.value_schema is radar.record_schemas()[radar.ACCELERATION]:
                pick = random.Random(records)
                values = [acceleration(pick, at) for at in range(records)]
            else:
                sampler = Sampler(topic.value_schema, 0, extreme=False)
                values = [sampler.sample()[0] for _ in range(records)]
            text = json.dumps(topic.batch(*values, key=key(_USER)), separators=(",", ":"))
            self._batches[topic.name, records] = text.encode()
        return self._batches[topic.name, records]
