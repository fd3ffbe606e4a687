"""A study whose posts go through the real routes, at whatever time a test says."""

import json
import time
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

from confluent_kafka import Producer

import schemas
from app import create_app
from app.config import load_settings
from app.console.caches import LocalCaches
from app.console.web import create_console
from app.demo.registry import Registry
from tests.console.support import SECRET, status_rows, written
from tests.ops.operator import Operator
from tests.support.memory_kafka import MemoryKafka
from tests.support.site import JSON_V2, Site, key, pulse
from workers.telemetry.activity.format import alive_record
from workers.telemetry.activity.totals import Totals

HOUR, DAY = 3600, 86400
TOPICS = ("steps", "pulse", "daily", "weekly", "irregular", "connect_fitbit_steps")


class Study:
    """The gateway has Kafka in memory. `publish` copies what it shares to the site's broker."""

    def __init__(self, site, portal, registry: Registry, directory):
        self.site, self.portal, self._directory = site, portal, directory
        self.now = time.time()
        self.console = {}
        self.kafka, self._totals, self._copied = MemoryKafka(), Totals(), set()
        self.kafka.create_quarantine()
        self._ids = {}
        for topic in TOPICS:
            self.kafka.create_topic(topic)
            self._ids = {
                "key_schema_id": registry.register(f"{topic}-key", schemas.read("observation_key")),
                "value_schema_id": registry.register(f"{topic}-value", schemas.read("heart_rate")),
            }
        settings = Site(self.kafka, registry, site.issuer).settings(directory)
        self._client = create_app(settings, self.kafka).test_client()
        self._token = cache(lambda claims: site.issuer.token(**json.loads(claims)))

    @contextmanager
    def at(self, ago_s):
        with patch("time.time_ns", lambda: int((self.now - ago_s) * 1e9)):
            yield

    def post(self, user, topic="steps", ago_s=0, *, times=None, source="phone", **more):
        """By default one record, measured as it is sent. Returns the status."""
        times = [self.now - ago_s] if times is None else times
        own = key(user, f"{source}-{user}")
        records = more.pop("records", None) or [{"key": own, "value": pulse(t)} for t in times]
        body = self._ids | {"records": records} | more.pop("body", {})
        sources = [f"{kind}-{user}" for kind in ("phone", "phone-new", "watch")]
        token = self._token(json.dumps({"sub": user, "sources": sources} | more))
        headers = {"Authorization": f"Bearer {token}", "Content-Type": JSON_V2}
        with self.at(ago_s):
            reply = self._client.post(f"/kafka/topics/{topic}", json=body, headers=headers)
        return reply.status_code

    def daily(self, user, topic="steps", days=range(10), **more):
        """Post once on each of these days before now, the earliest first."""
        for day in sorted(days, reverse=True):
            assert self.post(user, topic, day * DAY + 60, **more) == 200

    def block(self, record_key, value):
        self.kafka.share(record_key, value)
        self._produce([("_sluicegate_blocks", record_key, value)])

    def take_activity(self):
        increments, self.kafka.activity = self.kafka.activity, []
        self._totals.add(increments)
        return written(self._totals)

    def publish(self, *, is_alive=True, activity=()):
        alive = [alive_record(False, int(time.time() * 1000))] * is_alive
        records = [
            ("_sluicegate_activity", *each) for each in (*activity, *self.take_activity(), *alive)
        ]
        entries = {each.key(): each.value() for each in self.kafka.read("_sluicegate_quarantine")}
        records += [
            ("_sluicegate_quarantine", *e) for e in entries.items() if e[0] not in self._copied
        ]
        self._copied.update(entries)
        self._produce(records)

    def operator(self):
        section = {"portal": self.portal.section()} if self.portal.projects else {}
        return Operator(self._directory, self.site.gateway_file(console=section | self.console))

    def rows(self, *options):
        self.publish()
        return status_rows(self.operator(), *options)

    def reasons(self, *options):
        """What `status --attention` says of each participant."""
        found = {}
        for row in self.rows("--attention", *options):
            found.setdefault(row["user"], set()).update(row["attention"])
        return found

    def caches(self):
        caches = LocalCaches(load_settings(self.operator().config, environ={}))
        caches.read_once()
        return caches

    def visitor(self, caches=None):
        """A test client of the console, which has followed the secret link."""
        if caches is None:
            self.publish()
        app = create_console(caches or self.caches(), secret=SECRET, cookie_key=b"key")
        (visitor := app.test_client()).get(f"/?secret={SECRET}")
        return visitor

    def _produce(self, records):
        producer = Producer(
            {"bootstrap.servers": self.site.broker.bootstrap, "compression.type": "zstd"}
        )
        for topic, record_key, value in records:
            producer.produce(topic, value, record_key, 0)
        assert producer.flush(30) == 0
