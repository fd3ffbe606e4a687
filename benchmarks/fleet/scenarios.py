"""The loads of the fleet run. Each returns its figures, and whether the gateway held."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from statistics import mean

from benchmarks.fleet.phones import Reply, Request
from benchmarks.fleet.study import Study
from benchmarks.fleet.verdicts import (
    Verdict,
    all_answered,
    all_stored,
    settled,
    stayed_alive,
    stored_copies,
    tally,
    together,
)
from tests.support.gateway import is_running

#: Longer than a post's deadline, so that a backlog has time to show.
_SECONDS = 12
_CONNECTIONS = 24
_CAPACITY_S = 3
_FLOODS = 2
_RELOAD_S = 30


def _in_turn(requests: Sequence[Request]) -> Callable[[int], Request]:
    return lambda number: requests[number % len(requests)]


def _count_stored(replies: Sequence[Reply]) -> int:
    return sum(reply.status == 200 for reply in replies)


async def slow_uploads(study: Study, directory: Path) -> Verdict:
    """1,000 uploads of 65 kB at once, each taking 10 s"""
    (topic,) = study.topics(1)
    posts = [study.plain_post(sender, topic, 65_000) for sender in range(1000)]
    with study.serving(directory):
        uploads = asyncio.gather(*(study.phones.send(post, upload_s=10) for post in posts))
        replies, peak_mib = await study.with_peak_memory(uploads)
        memory = Verdict(f"{peak_mib:.0f} MiB", peak_mib <= 300)
        return together(all_stored(replies), memory, await settled(study, replies))


async def distant_broker(study: Study, directory: Path) -> Verdict:
    """300 posts a second, the broker 300 ms away"""
    topics = study.topics(10)
    posts = [study.post(sender, topics[sender % 10], 50) for sender in range(1000)]
    study.broker.set_delay(300)
    with study.serving(directory):
        replies = await study.phones.at_rate(_in_turn(posts), 300, _SECONDS)
        return together(all_stored(replies), await settled(study, replies))


async def dead_partition(study: Study, directory: Path) -> Verdict:
    """A fifth of 100 posts a second go to a dead partition"""
    topics = [*study.topics(4), *study.topics(1, partitions=1)]
    posts = [study.post(sender, topics[sender % 5], 50) for sender in range(1000)]
    with study.serving(directory):
        asyncio.get_running_loop().call_later(1, study.broker.set_leader, topics[4].name, 0, -1)
        replies = await study.phones.at_rate(_in_turn(posts), 100, _SECONDS)
        study.broker.set_leader(topics[4].name, 0, 1)
        resends = await settled(study, replies)
    healthy = all_stored([reply for reply in replies if reply.request.topic != topics[4].name])
    to_dead = [reply for reply in replies if reply.request.topic == topics[4].name]
    dead = all_answered(to_dead)
    return together(
        Verdict(f"Other topics: {healthy.figures}", healthy.holds),
        Verdict(
            f"that topic: {dead.figures}", dead.holds and _count_stored(to_dead) < len(to_dead)
        ),
        resends,
    )


async def cold_caches(study: Study, directory: Path) -> Verdict:
    """500 posts at once to 220 topics on cold caches, the registry at 200 ms"""
    topics = study.varied_topics(220)
    posts = [study.post(sender, topics[sender % 220], 20) for sender in range(500)]
    study.registry.delay_s = 0.2
    with study.serving(directory):
        replies = await asyncio.gather(*map(study.phones.send, posts))
        return together(all_stored(replies), await settled(study, replies))


async def overload(study: Study, directory: Path) -> Verdict:
    """Three times the load that it can carry, in posts of 1,000 records"""
    return await _floods(study, directory, records=1000)


async def small_overload(study: Study, directory: Path) -> Verdict:
    """Three times the load that it can carry, in posts of 50 records"""
    # At this rate the phones themselves take about a quarter of the machine from the gateway.
    return await _floods(study, directory, records=50)


async def _floods(study: Study, directory: Path, records: int) -> Verdict:
    topics = study.topics(10)
    post = _in_turn([study.post(sender, topics[sender % 10], records) for sender in range(300)])
    others: list[Reply] = []

    async def capacity_now() -> float:
        # One web worker could accept all connections that came at once, and the other stay idle.
        study.phones.hang_up()
        for connections in range(1, _CONNECTIONS + 1):
            others.extend(await study.phones.flat_out(post, connections, 0.03))
        others.extend(timed := await study.phones.flat_out(post, _CONNECTIONS, _CAPACITY_S))
        return _count_stored(timed) / _CAPACITY_S

    replies, probes, shares = [], [], []
    with study.serving(directory):
        # The machine's speed drifts, so each flood is held against the capacity on both its sides.
        capacities = [await capacity_now()]
        for _ in range(_FLOODS):
            ends_at = time.monotonic() + _SECONDS
            load = study.phones.at_rate(post, 3 * capacities[-1], _SECONDS)
            flood, probed = await study.phones.while_probing(load)
            capacities.append(await capacity_now())
            in_time = _count_stored([reply for reply in flood if reply.ended_at < ends_at])
            shares.append(in_time / _SECONDS / mean(capacities[-2:]))
            replies += flood
            probes += probed
        resends = await settled(study, [*others, *replies])
    share = f"{mean(shares):.0%} ({min(shares):.0%} to {max(shares):.0%})"
    kept = Verdict(f"{share} of {mean(capacities):.0f} posts a second kept", mean(shares) >= 0.5)
    return together(all_answered(replies), stayed_alive(probes), kept, resends)


async def far_broker(study: Study, directory: Path) -> Verdict:
    """A start, 600 posts a second and a reload, the broker 1 s away"""
    return await _start_flood_and_reload(study, directory, delay_ms=1000)


async def slow_broker(study: Study, directory: Path) -> Verdict:
    """A start, 600 posts a second and a reload, the broker 2.5 s away"""
    return await _start_flood_and_reload(study, directory, delay_ms=2500)


async def _start_flood_and_reload(study: Study, directory: Path, delay_ms: int) -> Verdict:
    topics = study.topics(10)
    post = _in_turn([study.post(sender, topics[sender % 10], 50) for sender in range(1000)])
    study.broker.set_delay(delay_ms)
    began = time.monotonic()
    with study.serving(directory, ready_path="/health/live"):
        first = await study.phones.send_until_stored(post(0))
        if first[-1].status != 200:
            return Verdict(f"No 200 within {time.monotonic() - began:.0f} s: {tally(first)}", False)
        load = study.phones.at_rate(post, 600, _SECONDS)
        flood, probes = await study.phones.while_probing(load)
        during, reload = await _reload_under_load(study, post)
        after = await study.phones.at_rate(post, 50, 2)
        resends = await settled(study, [*flood, *during, *after], resent=first)
    return together(
        Verdict(f"First 200 after {first[-1].ended_at - began:.1f} s", True),
        _share_stored("of the load", flood),
        reload,
        Verdict(f"{_count_stored(during) / len(during):.0%} stored meanwhile", True),
        _share_stored("after it", after),
        all_answered([*first, *flood, *during, *after]),
        stayed_alive(probes),
        resends,
    )


async def _reload_under_load(
    study: Study, post: Callable[[int], Request]
) -> tuple[list[Reply], Verdict]:
    """Send 20 posts a second until the web workers have been replaced."""
    began, old_workers, sent = time.monotonic(), study.reload(), list[asyncio.Task[Reply]]()
    while not sent or (any(map(is_running, old_workers)) and time.monotonic() < began + _RELOAD_S):
        sent.append(asyncio.create_task(study.phones.send(post(len(sent)), anew=True)))
        await asyncio.sleep(0.05)
    is_done = not any(map(is_running, old_workers))
    figures = f"{'reloaded' if is_done else 'not reloaded'} in {time.monotonic() - began:.1f} s"
    return await asyncio.gather(*sent), Verdict(figures, is_done)


def _share_stored(when: str, replies: Sequence[Reply]) -> Verdict:
    stored = _count_stored(replies)
    return Verdict(f"{stored / len(replies):.0%} stored {when}", stored > 0)


async def large_records(study: Study, directory: Path) -> Verdict:
    """One batch of 1,000 records of 25 kB, the broker 300 ms away"""
    post = study.long_notes_post(1000, 25_000)
    study.broker.set_delay(300)
    with study.serving(directory):
        return await _stored_once(study, post)


async def many_keys(study: Study, directory: Path) -> Verdict:
    """One batch with 100,000 keys, the broker 300 ms away"""
    post = study.connector_post(100_000)
    study.broker.set_delay(300)
    with study.serving(directory):
        return await _stored_once(study, post)


async def leaderless_keys(study: Study, directory: Path) -> Verdict:
    """One batch with 3,000 keys, while one of its partitions has no leader for 12 s"""
    post = study.connector_post(3000)
    with study.serving(directory):
        study.broker.set_leader(post.topic, 0, -1)
        asyncio.get_running_loop().call_later(_SECONDS, study.broker.set_leader, post.topic, 0, 1)
        return await _stored_once(study, post)


async def _stored_once(study: Study, post: Request) -> Verdict:
    attempts = await study.phones.send_until_stored(post)
    is_taken = attempts[-1].status == 200
    copies = stored_copies(study, attempts, exactly=True)
    return together(Verdict(tally(attempts), is_taken), copies)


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
        resends = await settled(study, replies)
    figures = f"{sizes_mib[0]:.0f} MiB after one post each, {sizes_mib[1]:.0f} after two"
    memory = Verdict(figures, sizes_mib[1] <= 1.1 * sizes_mib[0])
    return together(all_stored(replies), memory, resends)


async def plain_bodies(study: Study, directory: Path) -> Verdict:
    """Uncompressed 1 MB bodies on four connections"""
    (topic,) = study.topics(1)
    post = _in_turn([study.plain_post(sender, topic, 1_000_000) for sender in range(20)])
    with study.serving(directory):
        replies, peak_mib = await study.with_peak_memory(study.phones.flat_out(post, 4, _SECONDS))
        memory = Verdict(f"{peak_mib:.0f} MiB", peak_mib <= 200)
        return together(all_stored(replies), memory, await settled(study, replies))


SCENARIOS: dict[str, Callable[[Study, Path], Coroutine[None, None, Verdict]]] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        slow_uploads,
        distant_broker,
        dead_partition,
        cold_caches,
        overload,
        small_overload,
        far_broker,
        slow_broker,
        large_records,
        many_keys,
        leaderless_keys,
        many_senders,
        plain_bodies,
    )
}
