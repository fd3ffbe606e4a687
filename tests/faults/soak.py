"""Random faults under steady traffic, then the audit."""

import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tests.faults.audit import Audit, audit
from tests.faults.faults import FAULTS
from tests.faults.rig import Rig
from tests.faults.traffic import Traffic
from tests.support.gateway import descendants, proportional_mib


class Step(NamedTuple):
    """One fault, and the bystander's state after it."""

    at_s: float
    fault: str
    recovery_s: float
    memory_mib: float
    descriptors: int


@dataclass(frozen=True)
class Soak:
    steps: list[Step]
    audit: Audit


def soak(rig: Rig, seed: int, seconds: float, on_step: Callable[[Step], None] = print) -> Soak:
    pick, steps, deck = random.Random(seed), [], []
    pids = [rig.bystander.master.pid, *descendants(rig.bystander.master.pid)]
    with Traffic(rig.site, rig.url, seed) as traffic:
        began = time.monotonic()
        while time.monotonic() - began < seconds:
            # Drawn without replacement, so that a long run meets every fault.
            deck = deck or pick.sample(FAULTS, len(FAULTS))
            fault = deck.pop()
            fault(rig, pick)
            recovery_s = rig.await_service()
            traffic.await_progress()
            time.sleep(pick.uniform(0.5, 2))
            descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
            at_s = time.monotonic() - began
            steps.append(
                Step(at_s, fault.__name__, recovery_s, proportional_mib(pids), descriptors)
            )
            on_step(steps[-1])
    return Soak(steps, audit(traffic.attempts, rig.kafka.scan(traffic.topic.name)))
