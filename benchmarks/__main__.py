"""The benchmark's command. It prints Markdown."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from app.demo.broker import Broker
from app.demo.issuer import Issuer
from benchmarks import contenders, report
from benchmarks.chart import chart
from benchmarks.coverage import coverage_report, surveyed
from benchmarks.loads import make_loads
from benchmarks.rounds import Auditor, Result, run_rounds
from tests.support.kafka import Cluster
from tests.support.services import Registry
from tests.support.site import Site

_LINE_UP = {
    "json": ("gateway", "bare", "radar", "karapace"),
    "binary": ("gateway", "bare", "radar"),
    "questionnaire": ("gateway", "bare"),
    "large": ("gateway",),
    "plain": ("gateway", "confluent"),
    "fifty": ("gateway", "confluent", "radar"),
    "single": ("gateway", "empty", "confluent", "radar", "karapace-0"),
    "stream": ("gateway", "confluent"),
    "unwrapped": ("gateway",),
    "keys": ("gateway",),
    "inline": ("gateway",),
    "headers": ("gateway",),
    "one-invalid": ("gateway",),
    "all-invalid": ("gateway",),
}


@click.command()
@click.option("--real-kafka", is_flag=True, help="Use Apache Kafka, not librdkafka's mock broker.")
@click.option(
    "--karapace", type=click.Path(True, path_type=Path), help="Its karapace-rest command."
)
@click.option(
    "--radar-gateway",
    type=click.Path(True, path_type=Path),
    help="Its start command, which takes a gateway.yml.",
)
@click.option(
    "--confluent",
    type=click.Path(True, path_type=Path),
    help="Its kafka-rest-start command, which takes a properties file.",
)
@click.option(
    "--jvm-warm-up",
    default=30.0,
    show_default=True,
    type=click.FloatRange(0.1, 600),
    help="Seconds of each load that the Java peers get before they are measured.",
)
@click.option(
    "--compression",
    default="none",
    show_default=True,
    type=click.Choice(["none", "gzip", "snappy", "lz4", "zstd"]),
    help="Every program's compression.type. RADAR's Helm chart sets lz4.",
)
@click.option("--rounds", default=15, show_default=True, type=click.IntRange(1, 100))
@click.option("--seconds", default=1.0, show_default=True, type=click.FloatRange(0.1, 60))
@click.option("--load", "chosen", multiple=True, type=click.Choice(list(_LINE_UP)))
@click.option("--survey", is_flag=True, help="Also try all of RADAR's schemas, from ../shared.")
@click.option("--chart", "chart_file", type=click.Path(path_type=Path), help="Write an SVG here.")
def main(
    real_kafka: bool,
    karapace: Path | None,
    radar_gateway: Path | None,
    confluent: Path | None,
    jvm_warm_up: float,
    compression: str,
    rounds: int,
    seconds: float,
    chosen: tuple[str, ...],
    survey: bool,
    chart_file: Path | None,
) -> None:
    """Measure the gateway beside a bare producer, an empty Flask view and its peers."""
    if (radar_gateway or confluent) and not real_kafka:
        raise click.UsageError("The Java peers need --real-kafka: the mock has no controller.")
    with ExitStack() as stack:
        enter = stack.enter_context
        directory = Path(enter(tempfile.TemporaryDirectory()))
        broker: Any = enter(Cluster(directory / "kafka") if real_kafka else Broker())
        site = Site(broker, enter(Registry()), enter(Issuer()))
        loads = make_loads(site)
        running = {
            "gateway": enter(contenders.gateway(site, directory, compression)),
            "bare": enter(contenders.bare_producer(site, compression)),
            "empty": enter(contenders.empty_view(directory)),
        }
        if confluent:
            peer = contenders.confluent(site, directory, confluent, jvm_warm_up, compression)
            running["confluent"] = enter(peer)
        if radar_gateway:
            peer = contenders.radar_gateway(
                site, directory, radar_gateway, jvm_warm_up, compression
            )
            running["radar"] = enter(peer)
        if karapace:
            for name, linger_ms in (("karapace", 100), ("karapace-0", 0)):
                peer = contenders.karapace(site, directory, karapace, linger_ms, compression)
                running[name] = enter(peer)
        results = {
            (name, load): Result(running[name], loads[load])
            for load in chosen or _LINE_UP
            for name in _LINE_UP[load]
            if name in running
        }
        auditor = enter(closing(Auditor(broker.bootstrap)))
        run_rounds(list(results.values()), auditor, rounds, seconds)
        memory = {name: contender.memory_mib() for name, contender in running.items()}

    print(report.machine(), f"{'Apache Kafka' if real_kafka else 'Mock broker'}.", end=" ")
    print(f"Compression: {compression}. Median (range) of {rounds} rounds of {seconds:g} s.\n")
    print(report.ratios(results), report.measurements(results.values()), sep="\n\n", end="\n\n")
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


if __name__ == "__main__":
    main()
