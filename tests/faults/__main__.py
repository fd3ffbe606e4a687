"""`python -m tests.faults`: a soak that exits with 1 if a promise was broken."""

import statistics
import sys
import tempfile
from pathlib import Path

import click

from tests.faults.rig import running_rig
from tests.faults.soak import Step, soak


def _show(step: Step) -> None:
    print(
        f"{step.at_s:5.0f} s  {step.fault:<23} back in {step.recovery_s:.2f} s"
        f"  {step.memory_mib:4.0f} MiB  {step.descriptors} descriptors",
        flush=True,
    )


@click.command()
@click.option("--minutes", default=10.0, show_default=True, type=click.FloatRange(0.1, 600))
@click.option("--seed", default=1, show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder for the servers' logs.")
def main(minutes: float, seed: int, keep: Path | None) -> None:
    """Inject random faults under load, then compare Kafka with what the senders were told."""
    with tempfile.TemporaryDirectory() as scratch, running_rig(keep or Path(scratch)) as rig:
        result = soak(rig, seed, minutes * 60, _show)
    steps, audit = result.steps, result.audit
    print(f"\nFaults: {len(steps)}. Slowest recovery: {max(s.recovery_s for s in steps):.2f} s.")
    print(f"Records by status: {dict(sorted(audit.records.items()))}")
    twice = audit.repeated_despite_failure
    print(f"Stored despite a 5xx: {audit.stored_despite_failure}, of which twice: {twice}")
    print(f"Slowest answer: {audit.slowest_s:.1f} s")
    third = max(1, len(steps) // 3)
    for name, part in (("first", steps[:third]), ("last", steps[-third:])):
        memory_mib = statistics.median(step.memory_mib for step in part)
        descriptors = statistics.median(step.descriptors for step in part)
        print(f"Bystander, {name} third: {memory_mib:.0f} MiB, {descriptors:.0f} descriptors")
    print(f"Violations: {dict(audit.violations) or 'none'}")
    sys.exit(bool(audit.violations))


main()
