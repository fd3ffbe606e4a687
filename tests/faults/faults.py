"""The faults. Each returns once its cause is gone, and leaves recovery to the gateways."""

import os
import random
import signal
import time
from collections.abc import Callable

import requests

from tests.faults.kinds import Kind
from tests.faults.rig import PARTITIONS, Rig
from tests.support.gateway import descendants, is_running, wait_for
from tests.support.site import pulse

#: Longer than a post's deadline of 9 s, and than the 10 s after which a silent connection to
#: Kafka is dropped. Posts then fail while their records may still arrive.
_OUTAGE_S = 12


def kill_web_worker(rig: Rig, pick: random.Random) -> None:
    os.kill(pick.choice(rig.victim.processes()["web"]), signal.SIGKILL)


def kill_producer(rig: Rig, pick: random.Random) -> None:
    os.kill(pick.choice(rig.victim.processes()["producer"]), signal.SIGKILL)


def fatal_producer_error(rig: Rig, pick: random.Random) -> None:
    def sprung() -> bool:
        url, batch = f"{rig.victim.url}/topics/{rig.trap.name}", rig.trap.batch(pulse())
        reply = requests.post(url, json=batch, headers=rig.site.headers(), timeout=30)
        return "INVALID_TIMESTAMP" in reply.text

    wait_for(sprung, "a fatal error")


def kill_leader(rig: Rig, pick: random.Random) -> None:
    broker = rig.kafka.leader(rig.probe.name, pick.randrange(PARTITIONS))
    rig.kafka.kill(broker)
    time.sleep(pick.uniform(1, 6))
    rig.kafka.start(broker)
    rig.kafka.wait_ready()


def stall_broker(rig: Rig, pick: random.Random) -> None:
    _stall(rig, [rig.kafka.leader(rig.probe.name, pick.randrange(PARTITIONS))], _OUTAGE_S)


def stall_kafka(rig: Rig, pick: random.Random) -> None:
    _stall(rig, [0, 1, 2], _OUTAGE_S)


def _stall(rig: Rig, brokers: list[int], seconds: float) -> None:
    for broker in brokers:
        rig.kafka.pause(broker)
    time.sleep(seconds)
    for broker in brokers:
        rig.kafka.resume(broker)
    rig.kafka.wait_ready()


def kill_kafka(rig: Rig, pick: random.Random) -> None:
    for broker in range(3):
        rig.kafka.kill(broker)
    time.sleep(_OUTAGE_S)
    for broker in range(3):
        rig.kafka.start(broker)
    rig.kafka.wait_ready()


def lose_replies(rig: Rig, pick: random.Random) -> None:
    """The gateways do their work and answer, but the phones' network drops the answers."""
    rig.losing_replies.set()
    time.sleep(pick.uniform(1, 2))
    rig.losing_replies.clear()


def stop_registry_and_keys(rig: Rig, pick: random.Random) -> None:
    for service in (rig.site.registry, rig.site.issuer):
        service.stop()
    time.sleep(pick.uniform(1, 4))
    for service in (rig.site.registry, rig.site.issuer):
        service.start()


def reload_gateway(rig: Rig, pick: random.Random) -> None:
    old = rig.victim.processes()["web"]
    rig.victim.master.send_signal(signal.SIGHUP)
    wait_for(lambda: not any(map(is_running, old)), "the old web workers to end", 60)


def terminate_gateway(rig: Rig, pick: random.Random) -> None:
    """Every process gets the signal at once, as under systemd."""
    pids = [rig.victim.master.pid, *descendants(rig.victim.master.pid)]
    assert _end_and_restart(rig, pids, signal.SIGTERM) == 0


def kill_master(rig: Rig, pick: random.Random) -> None:
    _end_and_restart(rig, [rig.victim.master.pid], signal.SIGKILL)


def kill_supervisor(rig: Rig, pick: random.Random) -> None:
    assert _end_and_restart(rig, rig.victim.processes()["supervisor"], signal.SIGKILL) == 1


def _end_and_restart(rig: Rig, pids: list[int], number: signal.Signals) -> int:
    """Returns the master's exit status. No process may be left behind."""
    family = descendants(rig.victim.master.pid)
    for pid in pids:
        os.kill(pid, number)
    status = rig.victim.master.wait(60)
    wait_for(lambda: not any(map(is_running, family)), "the gateway's processes to end", 60)
    rig.victim.stop()
    rig.victim.start()
    return status


FAULTS: dict[Callable[[Rig, random.Random], None], Kind] = {
    kill_leader: Kind.BROKER,
    stall_broker: Kind.BROKER,
    stall_kafka: Kind.BROKER,
    kill_kafka: Kind.BROKER,
    kill_web_worker: Kind.GATEWAY,
    kill_producer: Kind.GATEWAY,
    fatal_producer_error: Kind.GATEWAY,
    kill_master: Kind.GATEWAY,
    kill_supervisor: Kind.GATEWAY,
    lose_replies: Kind.REPLY,
    stop_registry_and_keys: Kind.ROUTINE,
    reload_gateway: Kind.ROUTINE,
    terminate_gateway: Kind.ROUTINE,
}
