"""One load's own broker, registry and gateway, with the posts of a study's participants."""

import asyncio
import base64
import gzip
import json
import os
import random
import signal
import time
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from app.demo.issuer import Issuer
from benchmarks.fleet.phones import Phones, Request
from benchmarks.rounds import Auditor
from benchmarks.samples import acceleration
from tests.support import radar, services
from tests.support.gateway import Gateway, descendants, proportional_mib
from tests.support.kafka_mock import FaultyBroker
from tests.support.nginx import Nginx
from tests.support.samples import Sampler
from tests.support.site import JSON_V2, Site, Topic, key, pulse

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

    def __init__(
        self, broker: FaultyBroker, registry: SlowRegistry, issuer: Issuer, *, nginx: bool
    ) -> None:
        self._has_nginx = nginx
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
        return _request(topic, self._token(user), body, records, packed=packed)

    def long_notes_post(self, records: int, record_bytes: int) -> Request:
        """Make a new topic, and a participant's post to it of records that do not compress."""
        topic, pick = self._site.topic(_NOTE), random.Random(records)
        overhead_bytes = len(json.dumps({"key": key(), "value": {"text": ""}}))
        size_bytes = (record_bytes - overhead_bytes) * 3 // 4
        texts = (base64.b64encode(pick.randbytes(size_bytes)).decode() for _ in range(records))
        body = json.dumps(topic.batch(*({"text": text} for text in texts))).encode()
        return _request(topic, self._site.issuer.token(), body, records, packed=False)

    def connector_post(self, keys: int) -> Request:
        """Make a new topic, and a connector's post to it of one record for each of many users."""
        topic = self._site.topic()
        records = [{"key": key(f"user-{number}"), "value": pulse()} for number in range(keys)]
        body = json.dumps(topic.batch(records=records)).encode()
        claims = {"grant_type": "client_credentials", "sub": None, "user_name": None, "roles": None}
        return _request(topic, self._site.issuer.token(**claims), body, keys, packed=True)

    def plain_post(self, sender: int, topic: Topic, size_bytes: int) -> Request:
        """Make an uncompressed post of at least this size."""
        record_bytes = len(self.post(sender, topic, 100, packed=False).body) // 100
        return self.post(sender, topic, size_bytes // (record_bytes - 1) + 1, packed=False)

    @contextmanager
    def serving(self, directory: Path, ready_path: str = "/health/ready") -> Iterator[None]:
        """Run a gateway with default settings and two web workers, behind nginx if asked to."""
        with ExitStack() as stack:
            gateway = Gateway(directory, self._site.gateway_file(), ready_path=ready_path)
            self._gateway = stack.enter_context(gateway)
            gateway.wait_for_workers()
            _lower_priority(gateway.master.pid)
            port = gateway.port
            if self._has_nginx:
                port = stack.enter_context(Nginx(directory, [gateway.port])).port
            self.phones = Phones(port)
            stack.callback(self.phones.hang_up)
            yield

    def reload(self) -> list[int]:
        """Send SIGHUP, and return the ids of the web workers that it should replace."""
        workers = self._gateway.processes()["web"]
        self._gateway.master.send_signal(signal.SIGHUP)
        return workers

    def memory_mib(self) -> float:
        master = self._gateway.master.pid
        return proportional_mib([master, *descendants(master)])

    async def with_peak_memory(self, load: Awaitable[T]) -> tuple[T, float]:
        running, peak_mib = asyncio.ensure_future(load), 0.0
        while not running.done():
            await asyncio.wait([running], timeout=0.5)
            peak_mib = max(peak_mib, await asyncio.to_thread(self.memory_mib))
        return running.result(), peak_mib

    def stored_records(self, topics: Iterable[str]) -> dict[str, int]:
        self.broker.set_delay(0)
        with closing(Auditor(self.broker.bootstrap)) as auditor:
            return {topic: sum(auditor.end_offsets(topic).values()) for topic in topics}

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


_NOTE = {"type": "record", "name": "Note", "fields": [{"name": "text", "type": "string"}]}


def _request(topic: Topic, token: str, body: bytes, records: int, *, packed: bool) -> Request:
    body = gzip.compress(body, 6) if packed else body
    lines = [
        f"POST /kafka/topics/{topic.name} HTTP/1.1",
        "Host: gateway",
        f"Authorization: Bearer {token}",
        f"Content-Type: {JSON_V2}",
        f"Content-Encoding: {'gzip' if packed else 'identity'}",
        f"Content-Length: {len(body)}",
    ]
    return Request("\r\n".join([*lines, "", ""]).encode(), body, topic.name, records)


def _lower_priority(master: int) -> None:
    """Hundreds of the gateway's threads would starve nginx, and the one that plays the phones."""
    for pid in (master, *descendants(master)):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(ProcessLookupError):
                os.setpriority(os.PRIO_PROCESS, int(thread), 10)
