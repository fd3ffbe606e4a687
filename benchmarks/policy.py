"""What 100,000 blocks and 200 rules cost: `python -m benchmarks.policy`. It prints Markdown.

Two gateways run side by side, each on a broker of its own. One has the blocks and the rules.
"""

import statistics
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click
import requests
from confluent_kafka import Producer

from app.blocks.format import KINDS, Block, block_key, block_value
from app.blocks.store import add_block, read_blocks, remove_block
from app.config import load_settings
from app.demo.broker import Broker
from app.demo.issuer import Issuer
from app.demo.registry import Registry
from app.pool import command_config
from benchmarks.contenders import AMPLE_QUOTAS, Contender, over_http
from benchmarks.loads import USER, Load, make_loads
from benchmarks.report import table
from benchmarks.rounds import Auditor, Result, take_turn
from tests.support.gateway import Gateway, wait_for
from tests.support.kafka import Cluster
from tests.support.site import Site
from workers.topics.admin import Admin
from workers.topics.shared import BLOCKS

_LOADS = ("single", "json")
_STARTS = 5
#: So many posts in a row, each on a new connection, reach both web workers.
_IN_A_ROW = 10


def _rules(count: int) -> list[dict[str, Any]]:
    """Every rule covers the topic, and only the last one matches the token."""
    others = [
        {"when": {"client_id": f"app-{number}"}, "topics": ["topic_*", f"study_{number}_*"]}
        for number in range(count - 1)
    ]
    return [*others, {"when": {"authorities": "ROLE_PARTICIPANT"}, "topics": ["topic_*"]}]


def _write_blocks(gateway: Gateway, bootstrap: str, count: int) -> None:
    config = command_config(load_settings(gateway.config))
    Admin(config).ensure_topic(BLOCKS)
    # The mock broker keeps 5 MiB in each of its four partitions, so the blocks go to all of them.
    producer = Producer({"bootstrap.servers": bootstrap, "batch.num.messages": 100})
    for number in range(count):
        block = Block(KINDS[number % len(KINDS)], str(uuid.uuid4()), "Left", int(time.time()))
        producer.produce("_sluicegate_blocks", block_value(block), block_key(block.kind, block.id))
        if number % 10_000 == 0:
            producer.flush(60)
    if producer.flush(60) or len(read_blocks(config)) != count:
        raise RuntimeError("Kafka has not kept the blocks")


def _seconds_until(gateway: Gateway, load: Load, status: int, since: float) -> float:
    def all_answer() -> bool:
        url, (body, headers) = gateway.url + load.path, load.posts[0]
        replies = (requests.post(url, body, headers=headers) for _ in range(_IN_A_ROW))
        return all(reply.status_code == status for reply in replies)

    wait_for(all_answer, f"status {status}")
    return time.monotonic() - since


def _start_up_s(gateway: Gateway, load: Load) -> float:
    began = time.monotonic()
    with gateway:
        return _seconds_until(gateway, load, 200, began)


def _block_delays_s(gateway: Gateway, load: Load) -> Iterator[float]:
    config = command_config(load_settings(gateway.config))
    for _ in range(_STARTS):
        add_block(config, Block("user", USER, "Measured"))
        yield _seconds_until(gateway, load, 403, time.monotonic())
        remove_block(config, "user", USER)
        yield _seconds_until(gateway, load, 200, time.monotonic())


@click.command()
@click.option("--real-kafka", is_flag=True, help="Use Apache Kafka, not librdkafka's mock broker.")
@click.option("--blocks", default=100_000, show_default=True, type=click.IntRange(0, 120_000))
@click.option("--rules", default=200, show_default=True, type=click.IntRange(1, 2000))
@click.option("--rounds", default=15, show_default=True, type=click.IntRange(1, 100))
@click.option("--seconds", default=1.0, show_default=True, type=click.FloatRange(0.1, 60))
def main(real_kafka: bool, blocks: int, rules: int, rounds: int, seconds: float) -> None:
    """Measure a gateway with many blocks and rules beside one with none."""
    with ExitStack() as stack:
        enter = stack.enter_context
        directory = Path(enter(tempfile.TemporaryDirectory()))
        registry, issuer = enter(Registry()), enter(Issuer())
        sides = []
        for name, auth in (("without", {}), ("with", {"rules": _rules(rules)})):
            broker: Any = enter(Cluster(directory / f"kafka-{name}") if real_kafka else Broker())
            site = Site(broker, registry, issuer)
            gateway = Gateway(directory / name, site.gateway_file(auth=auth, quotas=AMPLE_QUOTAS))
            _write_blocks(gateway, broker.bootstrap, blocks if auth else 0)
            sides.append((gateway, make_loads(site), enter(closing(Auditor(broker.bootstrap)))))

        starts = [
            [_start_up_s(gateway, loads["single"]) for gateway, loads, _ in sides]
            for _ in range(min(_STARTS, rounds))
        ]
        running = [Contender("", enter(g).master.pid, over_http(g.url)) for g, _, _ in sides]
        rows = []
        for name in _LOADS:
            turns = [
                (Result(contender, loads[name]), auditor)
                for contender, (_, loads, auditor) in zip(running, sides, strict=True)
            ]
            for result, _ in turns:
                result.contender.drive(result.load, result.contender.warm_up_s)
            for number in range(rounds):
                for result, auditor in turns[:: -1 if number % 2 else 1]:
                    take_turn(result, auditor, seconds)
            (plain, _), (loaded, _) = turns
            ratio = statistics.median(
                b / a for a, b in zip(plain.cpu_us, loaded.cpu_us, strict=True)
            )
            costs = [f"{each.median_cpu_us * each.load.records:.0f}" for each, _ in turns]
            rows.append([f"CPU for a post, µs: {plain.load.name}", *costs, f"{ratio - 1:+.1%}"])
        for label, (without, with_), digits in (
            ("Start-up until it stores, s", map(statistics.median, zip(*starts, strict=True)), 2),
            ("Proportional set size, MiB", (each.memory_mib() for each in running), 0),
        ):
            figures = (f"{without:.{digits}f}", f"{with_:.{digits}f}")
            rows.append([label, *figures, f"{with_ - without:+.{digits}f}"])
        gateway, loads, _ = sides[1]
        slowest_s = max(_block_delays_s(gateway, loads["single"]))

    print(table(["", "Without", f"With {blocks:,} blocks and {rules} rules", "Difference"], rows))
    print(f"\nThe slowest of {2 * _STARTS} changes to the list took effect in {slowest_s:.2f} s.")


if __name__ == "__main__":
    main()
