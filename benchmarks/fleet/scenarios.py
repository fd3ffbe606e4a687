"""The loads of the fleet run. Each returns its figures, and whether the gateway held."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from benchmarks.fleet.phones import Reply, Request
from benchmarks.fleet.study import Study

#: The Android app waits this long for a reply.
_PATIENCE_S = 10
_SECONDS = 15
_CONNECTIONS = 24
_FLOODS = 3


class Verdict(NamedTuple):
    figures: str
    holds: bool


def _tally(replies: Sequence[Reply]) -> str:
    counts = Counter(reply.status for reply in replies)
    statuses = ", ".join(
        f"{n:,} got {status or 'no reply'}" for status, n in sorted(counts.items())
    )
    return f"{statuses}; slowest {max(reply.seconds for reply in replies):.1f} s"


def _all_stored(replies: Sequence[Reply]) -> bool:
    return all(reply.status == 200 and reply.seconds < _PATIENCE_S for reply in replies)


def _in_turn(requests: Sequence[Request]) -> Callable[[int], Request]:
    return lambda number: requests[number % len(requests)]


def _shed_well(replies: Sequence[Reply], probes: Sequence[Reply]) -> Verdict:
    is_answered = all(
        reply.seconds < _PATIENCE_S
        and (reply.status == 200 or (reply.status == 503 and reply.has_retry_after))
        for reply in replies
    )
    probe_s = max(probe.seconds for probe in probes)
    is_alive = probe_s < 2 and all(probe.status == 200 for probe in probes)
    return Verdict(f"{_tally(replies)}; slowest liveness {probe_s:.1f} s", is_answered and is_alive)


async def slow_uploads(study: Study, directory: Path) -> Verdict:
    """1,000 uploads of 65 kB at once, each taking 10 s"""
    (topic,) = study.topics(1)
    posts = [study.plain_post(sender, topic, 65_000) for sender in range(1000)]
    with study.serving(directory):
        uploads = asyncio.gather(*(study.phones.send(post, upload_s=10) for post in posts))
        replies, peak_mib = await study.with_peak_memory(uploads)
    study.audit(replies)
    return Verdict(
        f"{_tally(replies)}; {peak_mib:.0f} MiB", _all_stored(replies) and peak_mib <= 300
    )


async def distant_broker(study: Study, directory: Path) -> Verdict:
    """300 posts a second, the broker 300 ms away"""
    topics = study.topics(10)
    posts = [study.post(sender, topics[sender % 10], 50) for sender in range(1000)]
    study.broker.set_delay(300)
    with study.serving(directory):
        replies = await study.phones.at_rate(_in_turn(posts), 300, _SECONDS)
    study.audit(replies)
    return Verdict(_tally(replies), _all_stored(replies))


async def dead_partition(study: Study, directory: Path) -> Verdict:
    """A fifth of 100 posts a second go to a dead partition"""
    topics = [*study.topics(4), *study.topics(1, partitions=1)]
    posts = [study.post(sender, topics[sender % 5], 50) for sender in range(1000)]
    with study.serving(directory):
        asyncio.get_running_loop().call_later(2, study.broker.set_leader, topics[4].name, 0, -1)
        replies = await study.phones.at_rate(_in_turn(posts), 100, _SECONDS)
    healthy = [reply for reply in replies if reply.request.topic != topics[4].name]
    dead = [reply for reply in replies if reply.request.topic == topics[4].name]
    study.audit(healthy)
    holds = _all_stored(healthy) and any(reply.status != 200 for reply in dead)
    return Verdict(f"Other topics: {_tally(healthy)}. That topic: {_tally(dead)}", holds)


async def cold_caches(study: Study, directory: Path) -> Verdict:
    """500 posts at once to 220 topics on cold caches, the registry at 200 ms"""
    topics = study.varied_topics(220)
    posts = [study.post(sender, topics[sender % 220], 20) for sender in range(500)]
    study.registry.delay_s = 0.2
    with study.serving(directory):
        replies = await asyncio.gather(*map(study.phones.send, posts))
    study.audit(replies)
    return Verdict(_tally(replies), _all_stored(replies))


async def overload(study: Study, directory: Path) -> Verdict:
    """Three times the load that it can carry, in posts of 1,000 records"""
    (figures, holds), share = await _floods(study, directory, records=1000)
    return Verdict(figures, holds and share >= 0.7)


async def small_overload(study: Study, directory: Path) -> Verdict:
    """The same in posts of 50 records, whose share is not judged"""
    # At this rate the phones themselves take about a quarter of the machine from the gateway.
    return (await _floods(study, directory, records=50))[0]


async def _floods(study: Study, directory: Path, records: int) -> tuple[Verdict, float]:
    """Return whether all was answered in time, and the share of the capacity that was kept."""
    topics = study.topics(10)
    post = _in_turn([study.post(sender, topics[sender % 10], records) for sender in range(300)])
    others: list[Reply] = []

    async def capacity_now() -> float:
        # One web worker could accept all connections that came at once, and the other stay idle.
        study.phones.hang_up()
        for connections in range(1, _CONNECTIONS + 1):
            others.extend(await study.phones.flat_out(post, connections, 0.1))
        others.extend(timed := await study.phones.flat_out(post, _CONNECTIONS, 4))
        return sum(reply.status == 200 for reply in timed) / 4

    replies, probes, shares = [], [], []
    with study.serving(directory):
        # The machine's speed drifts, so each flood is held against the capacity on both its sides.
        capacities = [await capacity_now()]
        for _ in range(_FLOODS):
            ends_at = time.monotonic() + _SECONDS
            load = study.phones.at_rate(post, 3 * capacities[-1], _SECONDS)
            flood, probed = await study.phones.while_probing(load)
            capacities.append(await capacity_now())
            in_time = sum(reply.status == 200 and reply.ended_at < ends_at for reply in flood)
            shares.append(in_time / _SECONDS / mean(capacities[-2:]))
            replies += flood
            probes += probed
    study.audit([*others, *replies])
    figures, holds = _shed_well(replies, probes)
    kept = f"{median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"
    figures += f"; {kept} of {mean(capacities):.0f} posts a second kept"
    return Verdict(figures, holds), median(shares)


async def slow_broker(study: Study, directory: Path) -> Verdict:
    """600 posts a second, the broker 2.5 s away"""
    topics = study.topics(10)
    post = _in_turn([study.post(sender, topics[sender % 10], 50) for sender in range(1000)])
    with study.serving(directory):
        before = await study.phones.at_rate(post, 100, 1)
        study.broker.set_delay(2500)
        replies, probes = await study.phones.while_probing(
            study.phones.at_rate(post, 600, _SECONDS)
        )
    study.audit([*before, *replies])
    return _shed_well(replies, probes)


async def many_senders(study: Study, directory: Path) -> Verdict:
    """10,000 senders at 250 posts a second, 220 topics, 3,000 idle connections"""
    topics = study.varied_topics(220)
    rounds = [
        [study.post(sender, topics[(sender + turn) % 220], 5) for sender in range(10_000)]
        for turn in range(2)
    ]
    replies, sizes_mib = [], []
    with study.serving(directory):
        idle = [await study.phones.connect() for _ in range(3000)]
        for posts in rounds:
            for first in range(0, 10_000, 5000):
                # The gateway closes a connection that never sends, so each is opened again.
                idle = [
                    await study.phones.connect() if each.transport.is_closing() else each
                    for each in idle
                ]
                replies += await study.phones.at_rate(_in_turn(posts[first:]), 250, 20)
            sizes_mib.append(study.memory_mib())
        for each in idle:
            each.transport.abort()
    study.audit(replies)
    figures = f"{_tally(replies)}; {sizes_mib[0]:.0f} MiB after one post each, {sizes_mib[1]:.0f}"
    holds = _all_stored(replies) and sizes_mib[1] <= 1.1 * sizes_mib[0]
    return Verdict(f"{figures} after two", holds)


async def plain_bodies(study: Study, directory: Path) -> Verdict:
    """Uncompressed 1 MB bodies on four connections"""
    (topic,) = study.topics(1)
    post = _in_turn([study.plain_post(sender, topic, 1_000_000) for sender in range(20)])
    with study.serving(directory):
        replies, peak_mib = await study.with_peak_memory(study.phones.flat_out(post, 4, _SECONDS))
    study.audit(replies)
    return Verdict(
        f"{_tally(replies)}; {peak_mib:.0f} MiB", _all_stored(replies) and peak_mib <= 200
    )


SCENARIOS: dict[str, Callable[[Study, Path], Coroutine[None, None, Verdict]]] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        slow_uploads,
        distant_broker,
        dead_partition,
        cold_caches,
        overload,
        small_overload,
        slow_broker,
        many_senders,
        plain_bodies,
    )
}
