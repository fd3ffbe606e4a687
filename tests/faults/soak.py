"""Random faults under a fleet's traffic, with a schema change halfway, and then the audit."""

import os
import random
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from tests.faults.audit import ANSWER_S, Audit, audit
from tests.faults.faults import FAULTS
from tests.faults.kinds import Kind
from tests.faults.rig import Rig, Stuck
from tests.faults.traffic import SMALL, Fleet, Traffic, new_topics
from tests.support.gateway import descendants, proportional_mib

RECOVERY_S = 5
#: The exit codes. Python ends with 1 if the harness itself fails, and click with 2.
BROKEN_PROMISE, TOO_SLOW = 3, 4


class Step(NamedTuple):
    """One fault, and the bystander's state after it."""

    at_s: float
    records: int
    fault: str
    recovery_s: float
    memory_mib: float
    descriptors: int


@dataclass(frozen=True)
class Soak:
    steps: list[Step]
    audit: Audit
    #: Why the run ended early, if service did not return.
    stuck: str | None = None

    def delays(self) -> list[str]:
        late = [step for step in self.steps if step.recovery_s > RECOVERY_S]
        found = [f"{step.recovery_s:.1f} s to recover from {step.fault}" for step in late]
        if count := self.audit.late_posts:
            found.append(f"{count} posts had no answer within {ANSWER_S} s")
        return [*found, self.stuck] if self.stuck else found

    def exit_code(self) -> int:
        return BROKEN_PROMISE if self.audit.violations else TOO_SLOW if self.delays() else 0


def soak(
    rig: Rig,
    seed: int,
    *,
    seconds: float = 0,
    records: int = 0,
    kinds: Collection[Kind] = tuple(Kind),
    fleet: Fleet = SMALL,
    on_step: Callable[[Step], None] = print,
) -> Soak:
    """Run for at least `seconds`, and until at least `records` are acknowledged."""
    pick, steps, deck, stuck = random.Random(seed), [], [], None
    pids = [rig.bystander.master.pid, *descendants(rig.bystander.master.pid)]
    rig.await_service()
    faults = [fault for fault, kind in FAULTS.items() if kind in kinds]
    topics, urls = new_topics(rig.site, fleet.topics), (rig.url, rig.bystander.url)
    with Traffic(rig.site, topics, *urls, seed, fleet, rig.losing_replies) as traffic:
        began, is_changed = time.monotonic(), False

        def has_passed(share: float) -> bool:
            is_time = time.monotonic() - began >= share * seconds
            return is_time and traffic.acknowledged_records() >= share * records

        while not (is_changed and has_passed(1)):
            if not is_changed and has_passed(0.5):
                traffic.change_schemas()
                is_changed = True
            # Drawn without replacement, so that a long run meets every fault.
            deck = deck or pick.sample(faults, len(faults))
            fault = deck.pop()
            try:
                with traffic.disturbed(FAULTS[fault]):
                    fault(rig, pick)
                    recovery_s = rig.await_service()
                    traffic.await_progress()
            except Stuck as error:
                stuck = f"After {fault.__name__}: {error}"
                break
            time.sleep(pick.uniform(0.5, 2))
            descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
            so_far = time.monotonic() - began, traffic.acknowledged_records()
            usage = proportional_mib(pids), descriptors
            steps.append(Step(*so_far, fault.__name__, recovery_s, *usage))
            on_step(steps[-1])
    return Soak(steps, audit(traffic.phones, rig.kafka.scan), stuck)
