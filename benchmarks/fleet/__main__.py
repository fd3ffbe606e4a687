"""The fleet run's command. It prints a Markdown table, and exits with 1 unless every row holds."""

import asyncio
import resource
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path

import click

from app.demo.broker import Broker
from app.demo.issuer import Issuer
from app.demo.registry import Registry
from benchmarks import contenders, report
from benchmarks.fleet.scenarios import SCENARIOS
from benchmarks.fleet.study import SlowRegistry, Study
from benchmarks.fleet.verdicts import Verdict
from benchmarks.loads import make_loads
from benchmarks.rounds import Auditor, Result, run_rounds
from tests.support.kafka_mock import FaultyBroker
from tests.support.site import Site

_ROUND_S = 0.4
#: For each load, the most CPU time that the gateway may take, as a multiple of a bare producer's.
_MAX_TO_BARE = {"json": 2.6, "binary": 2.0, "questionnaire": 6.0}
#: It must take no more than the released gateway. The excess over 1 allows for noise.
_MAX_TO_RELEASED = 1.05
_CPU_LOADS = (*_MAX_TO_BARE, "single")


@click.command()
@click.option("--nginx", is_flag=True, help="Put the shipped nginx in front of the gateway.")
@click.option(
    "--released",
    type=click.Path(True, path_type=Path),
    help="The sluicegate command of release 0.2 or later, to compare the CPU per record with.",
)
@click.option(
    "--rounds",
    default=9,
    show_default=True,
    type=click.IntRange(1, 100),
    help="How often the CPU per record is measured.",
)
@click.option("--load", "chosen", multiple=True, type=click.Choice([*SCENARIOS, *_CPU_LOADS]))
def main(nginx: bool, released: Path | None, rounds: int, chosen: tuple[str, ...]) -> None:
    """Put the gateway, with default settings and two web workers, under a study's loads.

    The CPU per record is always measured without nginx, so --nginx leaves it out unless --load or
    --released asks for it.
    """
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    chosen = chosen or (*SCENARIOS, *(_CPU_LOADS if released or not nginx else ()))
    print(report.machine(), f"Mock broker, {'behind nginx' if nginx else 'no proxy'}.\n")
    print(report.table(["Load", "Result", "Holds"], []), flush=True)
    all_hold = True
    with tempfile.TemporaryDirectory() as scratch:
        rows = chain(
            _scenario_rows(Path(scratch), [name for name in SCENARIOS if name in chosen], nginx),
            _cpu_rows(Path(scratch), [n for n in _CPU_LOADS if n in chosen], released, rounds),
        )
        for load, (figures, holds) in rows:
            print(f"| {load} | {figures} | {'yes' if holds else 'NO'} |", flush=True)
            all_hold &= holds
    sys.exit(not all_hold)


def _scenario_rows(directory: Path, names: list[str], nginx: bool) -> Iterator[tuple[str, Verdict]]:
    for name in names:
        scenario = SCENARIOS[name]
        with FaultyBroker() as broker, SlowRegistry() as registry, Issuer() as issuer:
            study = Study(broker, registry, issuer, nginx=nginx)
            try:
                verdict = asyncio.run(scenario(study, directory / name))
            except RuntimeError as error:
                # A server did not start, or the phones fell behind. The other loads can still run.
                print(error, file=sys.stderr)
                verdict = Verdict(f"Not measured: {str(error).splitlines()[0]}", False)
        yield str(scenario.__doc__), verdict


def _cpu_rows(
    directory: Path, names: list[str], released: Path | None, rounds: int
) -> Iterator[tuple[str, Verdict]]:
    if "single" in names and not released:
        print("The post of one record is left out, since it needs --released.", file=sys.stderr)
        names.remove("single")
    if not names:
        return
    with ExitStack() as stack:
        enter = stack.enter_context
        site = Site(enter(Broker()), enter(Registry()), enter(Issuer()))
        loads, auditor = make_loads(site), enter(closing(Auditor(site.broker.bootstrap)))
        gateway = enter(contenders.gateway(site, directory))
        bare = enter(contenders.bare_producer(site))
        earlier = enter(contenders.released(site, directory, released)) if released else None
        for name in names:
            load, ours = loads[name], Result(gateway, loads[name])
            others = [(Result(bare, load), _MAX_TO_BARE[name])] if name in _MAX_TO_BARE else []
            if earlier:
                others.append((Result(earlier, load), _MAX_TO_RELEASED))
            run_rounds([ours, *(theirs for theirs, _ in others)], auditor, rounds, _ROUND_S)
            for theirs, max_ratio in others:
                title = f"{load.name} a request, beside: {theirs.contender.name}"
                yield title, _cpu_verdict(ours, theirs, max_ratio)


def _cpu_verdict(ours: Result, theirs: Result, max_ratio: float) -> Verdict:
    ratio = report.ratio(ours, theirs)
    times = f"{ours.median_cpu_us:.1f} against {theirs.median_cpu_us:.1f} µs a record"
    figures = f"{ratio:.2f} times the CPU ({times}); at most {max_ratio:g}"
    return Verdict(figures, ratio <= max_ratio)


if __name__ == "__main__":
    main()
