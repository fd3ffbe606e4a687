"""The results as Markdown tables."""

import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import confluent_kafka

from benchmarks.rounds import Result
from workers.pool.launcher import usable_cpus

#: A contender's key and a load's key.
Key = tuple[str, str]

#: Each ratio's name, with its numerator and its denominator.
_RATIOS: dict[str, tuple[Key, Key]] = {
    "JSON / bare producer": (("gateway", "json"), ("bare", "json")),
    "RecordSet / bare producer": (("gateway", "binary"), ("bare", "binary")),
    "Questionnaire / bare producer": (("gateway", "questionnaire"), ("bare", "questionnaire")),
    "One record / empty Flask view": (("gateway", "single"), ("empty", "single")),
    "1,000 records / Confluent": (("gateway", "plain"), ("confluent", "plain")),
    "50 records / Confluent": (("gateway", "fifty"), ("confluent", "fifty")),
    "One record / Confluent": (("gateway", "single"), ("confluent", "single")),
    "v3 stream / Confluent": (("gateway", "stream"), ("confluent", "stream")),
    "JSON / RADAR-Gateway": (("gateway", "json"), ("radar", "json")),
    "RecordSet / RADAR-Gateway": (("gateway", "binary"), ("radar", "binary")),
    "50 records / RADAR-Gateway": (("gateway", "fifty"), ("radar", "fifty")),
    "One record / RADAR-Gateway": (("gateway", "single"), ("radar", "single")),
    "JSON / Karapace": (("gateway", "json"), ("karapace", "json")),
    "One record / Karapace": (("gateway", "single"), ("karapace-0", "single")),
    "10,000 / 1,000 per request": (("gateway", "large"), ("gateway", "json")),
    "v3 stream / JSON batch": (("gateway", "stream"), ("gateway", "plain")),
    "Unwrapped / wrapped unions": (("gateway", "unwrapped"), ("gateway", "questionnaire")),
    "Different keys / one key": (("gateway", "keys"), ("gateway", "plain")),
    "Inline schemas / ids": (("gateway", "inline"), ("gateway", "plain")),
    "Headers / none": (("gateway", "headers"), ("gateway", "plain")),
    "One invalid / all valid": (("gateway", "one-invalid"), ("gateway", "plain")),
    "All invalid / all valid": (("gateway", "all-invalid"), ("gateway", "plain")),
}


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = f"{usable_cpus()} cores of {model[1] if model else platform.machine()}"
    library = confluent_kafka.libversion()[0]
    return f"{processor}, Python {platform.python_version()}, librdkafka {library}."


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def measurements(results: Iterable[Result]) -> str:
    def row(result: Result) -> list[str]:
        cpu = f"{result.median_cpu_us:,.1f} ({min(result.cpu_us):,.1f}-{max(result.cpu_us):,.1f})"
        share = statistics.median(result.producer_shares)
        rate = f"{statistics.median(result.records_per_s):,.0f}"
        ordered = sorted(result.latencies_s)
        at = [
            f"{ordered[int(len(ordered) * q)] * 1000:.1f}" if ordered else "" for q in (0.5, 0.99)
        ]
        return [
            result.load.name,
            result.contender.name,
            cpu,
            f"{share:.0%}" if share else "",
            rate,
            *at,
        ]

    head = ["Load", "Program", "CPU µs per record", "In the pool", "Records/s", "p50 ms", "p99 ms"]
    return table(head, map(row, results))


def ratios(results: dict[Key, Result]) -> str:
    """The table of those ratios for which both sides were measured."""
    rows = [
        (name, _number(ratio(results[ours], results[other])))
        for name, (ours, other) in _RATIOS.items()
        if ours in results and other in results
    ]
    return table(["CPU per record", "Ratio"], rows)


def ratio(ours: Result, other: Result) -> float:
    """Round by round, since the machine's speed drifts less within one."""
    return statistics.median(a / b for a, b in zip(ours.cpu_us, other.cpu_us, strict=True))


def _number(figure: float) -> str:
    return f"1/{1 / figure:.0f}" if figure < 0.1 else f"{round(figure, 2):.3g}"
