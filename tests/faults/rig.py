"""The deployment that the faults are injected into."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import requests

from app.demo.issuer import Issuer
from app.demo.registry import Registry
from tests.support.gateway import Gateway
from tests.support.kafka import Cluster
from tests.support.nginx import Nginx
from tests.support.site import Site, Topic, pulse

PARTITIONS = 6
#: How long the Android app waits for an answer.
CLIENT_TIMEOUT_S = 10
#: How long the harness waits for service to return.
STUCK_S = 60


class Stuck(Exception):
    pass


@dataclass(frozen=True)
class Rig:
    site: Site
    kafka: Cluster
    #: The gateway whose processes are signalled. To its producer, any refusal is a fatal error.
    victim: Gateway
    #: Runs with default settings and is never signalled, so a leak has time to show in it.
    bystander: Gateway
    url: str
    probe: Topic
    #: Kafka refuses its records as too old, since it allows them no time to get there.
    trap: Topic
    #: While this is set, no reply reaches the phones.
    losing_replies: threading.Event = field(default_factory=threading.Event)

    def await_service(self) -> float:
        """The seconds until each gateway stores records in every partition. Raises Stuck."""
        batch = self.probe.batch(*[pulse()] * PARTITIONS)
        for partition, record in enumerate(batch["records"]):
            record["partition"] = partition
        began = time.monotonic()
        for gateway in (self.victim, self.bystander):
            url, last = f"{gateway.url}/topics/{self.probe.name}", "no answer"
            while (left_s := began + STUCK_S - time.monotonic()) > 0:
                with suppress(requests.RequestException):
                    reply = requests.post(
                        url,
                        json=batch,
                        headers=self.site.headers(),
                        timeout=min(left_s, CLIENT_TIMEOUT_S),
                    )
                    last = reply.text
                    if reply.ok:
                        break
                time.sleep(0.05)
            else:
                raise Stuck(f"No service within {STUCK_S} s from {url}: {last}")
        return time.monotonic() - began


@contextmanager
def running_rig(directory: Path) -> Iterator[Rig]:
    with ExitStack() as stack:
        enter = stack.enter_context
        kafka = enter(Cluster(directory / "kafka", brokers=3))
        site = Site(kafka, enter(Registry()), enter(Issuer()))
        probe = site.topic(partitions=PARTITIONS)
        trap = site.topic(config={"message.timestamp.before.max.ms": "0"})
        brittle = site.gateway_file(kafka={"producer": {"enable.gapless.guarantee": "true"}})
        victim = enter(Gateway(directory / "victim", brittle))
        bystander = enter(Gateway(directory / "bystander", site.gateway_file()))
        nginx = enter(Nginx(directory / "nginx", [victim.port, bystander.port]))
        yield Rig(site, kafka, victim, bystander, f"{nginx.url}/kafka", probe, trap)
