"""Runs the contenders in turn, and checks after each turn that Kafka has every record."""

import operator
import statistics
import time
from dataclasses import dataclass, field

from confluent_kafka import Consumer, TopicPartition

from benchmarks.contenders import Contender
from benchmarks.loads import Load


@dataclass(slots=True)
class Result:
    """One contender under one load. The lists of rates have one entry for each round."""

    contender: Contender
    load: Load
    cpu_us: list[float] = field(default_factory=list)
    producer_shares: list[float] = field(default_factory=list)
    records_per_s: list[float] = field(default_factory=list)
    latencies_s: list[float] = field(default_factory=list)

    @property
    def median_cpu_us(self) -> float:
        return statistics.median(self.cpu_us)


class Auditor:
    def __init__(self, bootstrap: str) -> None:
        settings = {"bootstrap.servers": bootstrap, "group.id": "unused"}
        self._consumer = Consumer(settings | {"enable.auto.commit": False, "fetch.wait.max.ms": 10})

    def close(self) -> None:
        self._consumer.close()

    def end_offsets(self, topic: str) -> dict[int, int]:
        partitions = self._consumer.list_topics(topic, timeout=10).topics[topic].partitions
        marks = self._consumer.get_watermark_offsets
        return {number: marks(TopicPartition(topic, number), 10)[1] for number in partitions}

    def check(self, load: Load, before: dict[int, int], records: int) -> None:
        """The log grew by exactly `records`, and its end holds the expected bytes."""
        after = self.end_offsets(load.topic.name)
        grown = {number: end - before[number] for number, end in after.items()}
        if sum(grown.values()) != records:
            raise RuntimeError(f"{records} records were acknowledged, but Kafka got {grown}")
        if not records:
            return
        partition = max(grown, key=grown.__getitem__)
        count = min(1000, grown[partition])
        self._consumer.assign(
            [TopicPartition(load.topic.name, partition, after[partition] - count)]
        )
        messages = self._consumer.consume(count, timeout=30)
        self._consumer.unassign()
        keys, values = set(load.keys), set(load.values)
        if sum(m.key() in keys and m.value() in values for m in messages) != count:
            raise RuntimeError(f"Kafka holds other bytes than {load.name} should leave")


def run_rounds(results: list[Result], auditor: Auditor, rounds: int, seconds: float) -> None:
    for result in results:
        result.contender.drive(result.load, result.contender.warm_up_s)
    for number in range(rounds):
        # Alternating the order spreads a drift in the machine's speed over all contenders.
        for result in results[:: -1 if number % 2 else 1]:
            take_turn(result, auditor, seconds)


def take_turn(result: Result, auditor: Auditor, seconds: float) -> None:
    contender, load = result.contender, result.load
    before = auditor.end_offsets(load.topic.name)
    cpu_before_s, began = contender.cpu_s(), time.monotonic()
    posts, latencies_s = contender.drive(load, seconds)
    records = posts * load.records
    result.records_per_s.append(records / (time.monotonic() - began))
    cpu_s, producers_s = map(operator.sub, contender.cpu_s(), cpu_before_s)
    result.cpu_us.append(cpu_s / records * 1e6)
    result.producer_shares.append(producers_s / cpu_s)
    result.latencies_s += latencies_s
    auditor.check(load, before, posts * load.valid_records if contender.stores else 0)
