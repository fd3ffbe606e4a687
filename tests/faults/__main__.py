"""`python -m tests.faults`: the soak, as a command."""

import statistics
import sys
import tempfile
from pathlib import Path

import click

from tests.faults.kinds import Kind
from tests.faults.rig import running_rig
from tests.faults.soak import Soak, Step, soak
from tests.faults.traffic import LARGE


def _show(step: Step) -> None:
    print(
        f"{step.at_s:5.0f} s {step.records:>12,} records  {step.fault:<23}"
        f" back in {step.recovery_s:.2f} s"
        f"  {step.memory_mib:4.0f} MiB  {step.descriptors} descriptors",
        flush=True,
    )


def _report(result: Soak) -> None:
    steps, audit = result.steps, result.audit
    slowest_s = max((step.recovery_s for step in steps), default=0)
    print(f"\nFaults: {len(steps)}. Slowest recovery: {slowest_s:.2f} s.")
    print(f"Posts by status: {dict(sorted(audit.statuses.items()))}")
    print(f"Slowest answer: {audit.slowest_s:.2f} s")
    print(f"Stored records by schema version: {dict(audit.versions)}")
    print(f"Entries in quarantine: {audit.quarantined:,}")
    for name, tally in (("Without", audit.without_key), ("With", audit.with_key)):
        print(f"{name} a key: {tally.acknowledged:,} records acknowledged, {tally.lost:,} lost")
        for kind in Kind:
            twice = tally.duplicated[kind]
            print(
                f"  {kind.value}: {tally.resent[kind]:,} sent again,"
                f" {twice:,} duplicated ({tally.per_million(twice):,.0f} per million)"
            )
        print(f"  Of the duplicated, with one copy in each schema: {tally.in_both_schemas:,}")
    third = max(1, len(steps) // 3)
    for name, part in (("first", steps[:third]), ("last", steps[-third:])) if steps else ():
        memory_mib = statistics.median(step.memory_mib for step in part)
        descriptors = statistics.median(step.descriptors for step in part)
        print(f"Bystander, {name} third: {memory_mib:.0f} MiB, {descriptors:.0f} descriptors")
    print(f"Broken promises: {dict(audit.violations) or 'none'}")
    print(f"Too slow: {'; '.join(result.delays()) or 'nothing'}")


@click.command()
@click.option("--minutes", type=click.FloatRange(0.1, 600), help="Run for at least this long.")
@click.option("--records", type=click.IntRange(1), help="Run until this many are acknowledged.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    type=click.Choice([kind.name.lower() for kind in Kind if kind is not Kind.NONE]),
    help="Inject only faults of this kind. May be repeated.",
)
@click.option("--seed", default=1, show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder for the servers' logs.")
def main(
    minutes: float | None, records: int | None, kinds: tuple[str, ...], seed: int, keep: Path | None
) -> None:
    """Inject random faults under load, then compare Kafka with what the phones were told.

    It runs for 10 minutes by default. It exits with 3 if a record or a status was wrong, or if a
    broker's fault led to a duplicate. Otherwise it exits with 4 if an answer or a recovery was too
    slow.
    """
    seconds = 60 * (minutes or (0 if records else 10))
    chosen = [Kind[name.upper()] for name in kinds] or list(Kind)
    with tempfile.TemporaryDirectory() as scratch, running_rig(keep or Path(scratch)) as rig:
        result = soak(
            rig,
            seed,
            seconds=seconds,
            records=records or 0,
            kinds=chosen,
            fleet=LARGE,
            on_step=_show,
        )
    _report(result)
    sys.exit(result.exit_code())


main()
