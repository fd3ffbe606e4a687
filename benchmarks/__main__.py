"""The benchmark's command. It prints Markdown, and exits with 1 if a "must" is missed."""

import platform
import re
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click
import confluent_kafka

from app.demo.broker import Broker
from app.demo.issuer import Issuer
from app.demo.registry import Registry
from benchmarks import contenders, report
from benchmarks.chart import chart
from benchmarks.coverage import coverage_report, surveyed
from benchmarks.loads import make_loads
from benchmarks.rounds import Auditor, Result, run_rounds
from tests.support.kafka import Cluster
from tests.support.site import Site
from workers.pool import usable_cpus

_LINE_UP = {
    "json": ("gateway", "bare", "karapace"),
    "binary": ("gateway", "bare"),
    "questionnaire": ("gateway", "bare"),
    "large": ("gateway",),
    "single": ("gateway", "empty", "karapace-0"),
}


@click.command()
@click.option("--real-kafka", is_flag=True, help="Use Apache Kafka, not librdkafka's mock broker.")
@click.option(
    "--karapace", type=click.Path(True, path_type=Path), help="Its karapace-rest command."
)
@click.option("--rounds", default=15, show_default=True, type=click.IntRange(1, 100))
@click.option("--seconds", default=1.0, show_default=True, type=click.FloatRange(0.1, 60))
@click.option("--load", "chosen", multiple=True, type=click.Choice(list(_LINE_UP)))
@click.option("--survey/--no-survey", default=True, help="Also try all of RADAR's schemas.")
@click.option("--chart", "chart_file", type=click.Path(path_type=Path), help="Write an SVG here.")
def main(
    real_kafka: bool,
    karapace: Path | None,
    rounds: int,
    seconds: float,
    chosen: tuple[str, ...],
    survey: bool,
    chart_file: Path | None,
) -> None:
    """Measure the gateway beside a bare producer, an empty Flask view and Karapace."""
    with ExitStack() as stack:
        enter = stack.enter_context
        directory = Path(enter(tempfile.TemporaryDirectory()))
        broker: Any = enter(Cluster(directory / "kafka") if real_kafka else Broker())
        site = Site(broker, enter(Registry()), enter(Issuer()))
        loads = make_loads(site)
        running = {
            "gateway": enter(contenders.gateway(site, directory)),
            "bare": enter(contenders.bare_producer(site)),
            "empty": enter(contenders.empty_view(site, directory)),
        }
        if karapace:
            running["karapace"] = enter(contenders.karapace(site, directory, karapace, 100))
            running["karapace-0"] = enter(contenders.karapace(site, directory, karapace, 0))
        results = {
            (name, load): Result(running[name], loads[load])
            for load in chosen or _LINE_UP
            for name in _LINE_UP[load]
            if name in running
        }
        auditor = enter(closing(Auditor(broker.bootstrap)))
        run_rounds(list(results.values()), auditor, rounds, seconds)
        memory = {name: contender.memory_mib() for name, contender in running.items()}

    print(_machine(), f"{'Apache Kafka' if real_kafka else 'Mock broker'}.", end=" ")
    print(f"Median (range) of {rounds} rounds of {seconds:g} s.\n")
    verdicts, holds = report.verdicts(results, memory["gateway"])
    print(verdicts, report.measurements(results.values()), sep="\n\n", end="\n\n")
    sizes = [(running[name].name, f"{size:.0f}") for name, size in memory.items()]
    print(report.table(["Program", "Proportional set size, MiB"], sizes))
    if survey:
        with (
            tempfile.TemporaryDirectory() as scratch,
            Broker() as mock,
            Registry() as registry,
            Issuer() as issuer,
            surveyed(Site(mock, registry, issuer), Path(scratch)) as prepared,
        ):
            print("\n" + coverage_report(*prepared))
    if chart_file:
        chart_file.write_text(chart(results.values()), encoding="utf-8")
    sys.exit(not holds)


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = f"{usable_cpus()} cores of {model[1] if model else platform.machine()}"
    library = confluent_kafka.libversion()[0]
    return f"{processor}, Python {platform.python_version()}, librdkafka {library}."


if __name__ == "__main__":
    main()
