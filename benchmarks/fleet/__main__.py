"""The fleet run's command. It prints a Markdown table, and exits with 1 unless every row holds."""

import asyncio
import resource
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import click

from app.demo.broker import Broker
from app.demo.issuer import Issuer
from app.demo.registry import Registry
from benchmarks import contenders, report
from benchmarks.fleet.scenarios import SCENARIOS, Verdict
from benchmarks.fleet.study import SlowRegistry, Study
from benchmarks.loads import make_loads
from benchmarks.rounds import Auditor, Result, run_rounds
from tests.support.kafka_mock import FaultyBroker
from tests.support.site import Site

_ROUNDS = 15
#: For each load, the most CPU time that the gateway may take, as a multiple of the other's.
_MAX_RATIOS = {
    "json": ("bare", 2.6),
    "binary": ("bare", 2.0),
    "questionnaire": ("bare", 6.0),
    "single": ("released", 1.8),
}


@click.command()
@click.option(
    "--released",
    type=click.Path(True, path_type=Path),
    help="The sluicegate command of release 0.1.0, for the post of one record.",
)
@click.option("--load", "chosen", multiple=True, type=click.Choice([*SCENARIOS, *_MAX_RATIOS]))
def main(released: Path | None, chosen: tuple[str, ...]) -> None:
    """Put the gateway, with default settings and two web workers, under a study's loads."""
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    print(report.machine(), "Mock broker.\n")
    print(report.table(["Load", "Result", "Holds"], []), flush=True)
    all_hold = True
    with tempfile.TemporaryDirectory() as scratch:
        for load, (figures, holds) in _rows(Path(scratch), chosen, released):
            print(f"| {load} | {figures} | {'yes' if holds else 'NO'} |", flush=True)
            all_hold &= holds
    sys.exit(not all_hold)


def _rows(
    directory: Path, chosen: tuple[str, ...], released: Path | None
) -> Iterator[tuple[str, Verdict]]:
    for name, scenario in SCENARIOS.items():
        if name in chosen or not chosen:
            with FaultyBroker() as broker, SlowRegistry() as registry, Issuer() as issuer:
                study = Study(broker, registry, issuer)
                yield str(scenario.__doc__), asyncio.run(scenario(study, directory / name))
    names = [name for name in chosen or _MAX_RATIOS if name in _MAX_RATIOS]
    if "single" in names and not released:
        print("The post of one record is left out, since it needs --released.", file=sys.stderr)
        names.remove("single")
    if names:
        yield from _cpu_rows(directory, names, released)


def _cpu_rows(
    directory: Path, names: list[str], released: Path | None
) -> Iterator[tuple[str, Verdict]]:
    with ExitStack() as stack:
        enter = stack.enter_context
        site = Site(enter(Broker()), enter(Registry()), enter(Issuer()))
        loads, auditor = make_loads(site), enter(closing(Auditor(site.broker.bootstrap)))
        gateway = enter(contenders.gateway(site, directory))
        others = {"bare": enter(contenders.bare_producer(site))}
        if released:
            others["released"] = enter(contenders.released(site, directory, released))
        for name in names:
            other, max_ratio = _MAX_RATIOS[name]
            ours, theirs = Result(gateway, loads[name]), Result(others[other], loads[name])
            run_rounds([ours, theirs], auditor, _ROUNDS, 1.0)
            ratio = report.ratio(ours, theirs)
            times = f"{ours.median_cpu_us:.1f} against {theirs.median_cpu_us:.1f} µs a record"
            figures = f"{ratio:.2f} times the CPU ({times}); at most {max_ratio:g}"
            load = f"{loads[name].name} a request, beside: {theirs.contender.name}"
            yield load, Verdict(figures, ratio <= max_ratio)


if __name__ == "__main__":
    main()
