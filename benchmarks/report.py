"""The results as Markdown tables, and held against the targets."""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.rounds import Result

#: A contender's key and a load's key.
Key = tuple[str, str]


class Target(NamedTuple):
    what: str
    ours: Key
    other: Key
    must: float | None
    aim: float | None


_TARGETS = (
    Target("JSON / bare producer", ("gateway", "json"), ("bare", "json"), 3, 2),
    Target("RecordSet / bare producer", ("gateway", "binary"), ("bare", "binary"), 2.5, 1.3),
    Target(
        "Questionnaire / bare producer",
        ("gateway", "questionnaire"),
        ("bare", "questionnaire"),
        7,
        5,
    ),
    Target("JSON / Karapace", ("gateway", "json"), ("karapace", "json"), 1 / 25, 1 / 50),
    Target("One record / Karapace", ("gateway", "single"), ("karapace-0", "single"), 1, None),
    Target("One record / empty view", ("gateway", "single"), ("empty", "single"), None, 1.5),
    Target("10,000 / 1,000 per request", ("gateway", "large"), ("gateway", "json"), 1.2, None),
)
_MEMORY_MUST_MIB, _MEMORY_AIM_MIB = 250, 150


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


def verdicts(results: dict[Key, Result], memory_mib: float) -> tuple[str, bool]:
    """The table of targets, and whether every "must" that was measured holds."""
    figures = [
        (what, _ratio(results[ours], results[other]), must, aim)
        for what, ours, other, must, aim in _TARGETS
        if ours in results and other in results
    ]
    figures.append(("Memory, MiB", memory_mib, _MEMORY_MUST_MIB, _MEMORY_AIM_MIB))
    rows = [
        [what, _number(figure), _judged(figure, must), _judged(figure, aim)]
        for what, figure, must, aim in figures
    ]
    holds = all(must is None or figure <= must for _, figure, must, _ in figures)
    return table(["CPU per record", "Measured", "Must", "Aim"], rows), holds


def _ratio(ours: Result, other: Result) -> float:
    """Round by round, since the machine's speed drifts less within one."""
    return statistics.median(a / b for a, b in zip(ours.cpu_us, other.cpu_us, strict=True))


def _number(figure: float) -> str:
    return f"1/{1 / figure:.0f}" if figure < 0.1 else f"{round(figure, 2):.3g}"


def _judged(figure: float, bound: float | None) -> str:
    if bound is None:
        return ""
    return f"{_number(bound)}: {'met' if figure <= bound else 'missed'}"
