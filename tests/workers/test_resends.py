"""Any order of failures and resends, on the real writer. Tests play librdkafka and the clock."""

import random
from collections import Counter, defaultdict, deque
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, murmur2

from workers.client_errors import ConnectionErrors
from workers.messages import UNKNOWN, Delivered, PoolConfig, Produce, Run
from workers.pool import writer
from workers.pool.shards import Shard

PARTITIONS = 3
KEYS = (b"a", b"b", b"c", b"d")


class Kafka:
    """Stands in for the shards. Each partition's records are stored or failed in their order."""

    config = PoolConfig({}, {}, 1, 6, 3600)
    max_bytes, max_records = 10**6, 40

    def __init__(self):
        self.errors = ConnectionErrors()
        self.in_flight, self.logs = defaultdict(deque), defaultdict(list)

    def assign(self, *_):
        return Shard(self)

    def produce(self, topic, value, key, partition, report):
        self.in_flight[murmur2(key, PARTITIONS)].append((key, value, report))

    def settle(self, partition, *, is_stored=True, is_acknowledged=True):
        key, value, report = self.in_flight[partition].popleft()
        offset = len(self.logs[partition]) if is_acknowledged else None
        if is_stored:
            self.logs[partition].append((key, value))
        message = SimpleNamespace(
            partition=lambda: partition, offset=lambda: offset, timestamp=lambda: (1, 1)
        )
        report(None if is_acknowledged else KafkaError(KafkaError._MSG_TIMED_OUT), message)

    def busy_partitions(self):
        return [number for number, records in self.in_flight.items() if records]


class Study:
    def __init__(self, monkeypatch):
        self.now, self.kafka = 0.0, Kafka()
        monkeypatch.setattr(writer, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.writer = writer.BatchWriter(self.kafka)
        #: The records that got a 200, each with its partition and offset.
        self.acknowledged = []

    def post(self, origin, records, on_answer=lambda is_200: None, **terms):
        runs = []
        for key, value in records:
            if not runs or runs[-1].key != key or terms.get("answers_each_run"):
                runs.append(Run("t", key, []))
            runs[-1].values.append(value)

        def respond(outcome):
            is_200 = isinstance(outcome, Delivered)
            places = [
                (partition, UNKNOWN if first == UNKNOWN else first + n)
                for partition, first, count in outcome.spans
                for n in range(count)
            ]
            assert len(places) == len(records) or not (is_200 or places)
            for record, place in zip(records, places, strict=False):
                if is_200 or (terms.get("answers_each_run") and place[0] != UNKNOWN):
                    self.acknowledged.append((record, place))
            on_answer(is_200)

        counts, reply_by = {"t": PARTITIONS}, self.now + 9
        batch = Produce(runs, len(records), 1, 10**6, counts, origin, reply_by=reply_by, **terms)
        self.writer.deliver(batch, respond)

    def pass_time(self, seconds):
        self.now += seconds
        self.writer.answer_late()

    def settle_all(self):
        while busy := self.kafka.busy_partitions():
            self.kafka.settle(busy[0])

    def stored(self):
        return Counter(record for log in self.kafka.logs.values() for record in log)


@pytest.mark.parametrize("seed", range(150))
def test_every_200_has_a_stored_copy_of_its_own(monkeypatch, seed):
    """Senders repeat themselves on purpose too, and Kafka may store what it reports as failed."""
    study, draw, sent = Study(monkeypatch), random.Random(seed), []
    for _ in range(400):
        step, busy = draw.random(), study.kafka.busy_partitions()
        if step < 0.2:
            more = [(draw.choice(KEYS[:2]), draw.choice([b"x", b"y"])) for _ in range(3)]
            earlier = draw.choice(sent)[: draw.randrange(1, 9)] if sent else []
            sent.append(earlier + more[: draw.randrange(0 if earlier else 1, 4)])
            terms = {name: draw.random() < 0.3 for name in ("answers_each_run", "is_compacted")}
            study.post(draw.choice([b"ana", b"ben"]), sent[-1], wants_offsets=step < 0.1, **terms)
        elif step < 0.25:
            study.pass_time(draw.choice([1, 5, 10]))
        elif step < 0.35:
            study.now += 0.001
        elif step < 0.37:
            study.now += 10  # The producer is held up, and finds its batches late as they end.
        elif busy:
            is_acknowledged = draw.random() < 0.9
            is_stored = is_acknowledged or draw.random() < 0.5
            partition = draw.choice(busy)
            study.kafka.settle(partition, is_stored=is_stored, is_acknowledged=is_acknowledged)
    study.settle_all()

    assert study.acknowledged
    assert not Counter(record for record, _ in study.acknowledged) - study.stored()
    located = [(record, place) for record, place in study.acknowledged if place[1] != UNKNOWN]
    assert len({place for _, place in located}) == len(located)
    assert all(study.kafka.logs[number][offset] == record for record, (number, offset) in located)
    assert study.writer.queued_records() == 0


class Phone:
    """Sends the head of its queue until that gets a 200. The queue grows meanwhile."""

    def __init__(self, study, name, keys):
        self._study, self._name, self._keys = study, name, keys
        self.measured, self.queue, self.is_waiting, self.failures = [], [], False, 0

    def measure(self, draw):
        record = draw.choice(self._keys), b"%b %d" % (self._name, len(self.measured))
        self.measured.append(record)
        self.queue.append(record)

    def send(self):
        def on_answer(is_200):
            self.is_waiting, self.failures = False, self.failures + (not is_200)
            del self.queue[: len(batch) * is_200]

        if self.queue and not self.is_waiting:
            self.is_waiting, batch = True, self.queue[:30]
            self._study.post(self._name, batch, on_answer, wants_offsets=len(self._keys) > 1)


@pytest.mark.parametrize("seed", range(100))
def test_stalls_and_grown_resends_leave_one_copy_of_each_record_in_order(monkeypatch, seed):
    study, draw = Study(monkeypatch), random.Random(seed)
    phones = [Phone(study, b"phone", KEYS[:1]), Phone(study, b"connector", KEYS)]
    for _ in range(600):
        step, phone, busy = draw.random(), draw.choice(phones), study.kafka.busy_partitions()
        if step < 0.3:
            phone.measure(draw)
        elif step < 0.5:
            phone.send()
        elif step < 0.6:
            study.pass_time(draw.choice([1, 5, 10]))
        elif busy:
            study.kafka.settle(draw.choice(busy))
    while any(phone.queue for phone in phones):
        for phone in phones:
            phone.send()
        study.settle_all()

    assert sum(phone.failures for phone in phones)
    stored = [record for log in study.kafka.logs.values() for record in log]
    for phone in phones:
        own = [record for record in stored if record in phone.measured]
        assert sorted(own, key=lambda r: r[0]) == sorted(phone.measured, key=lambda r: r[0])


def time_out(study, origin, records, **terms):
    study.post(origin, records, **terms)
    study.pass_time(10)
    study.settle_all()


def test_only_the_sender_takes_its_records_over(monkeypatch):
    study, record = Study(monkeypatch), (b"a", b"x")
    time_out(study, b"ana", [record])
    for origin, copies in ((b"ben", 2), (b"ana", 2), (b"ana", 3)):
        study.post(origin, [record])
        study.settle_all()
        assert study.stored()[record] == copies


def test_a_resend_writes_from_the_first_record_that_failed(monkeypatch):
    study, records = Study(monkeypatch), [(b"a", b"%d" % n) for n in range(5)]
    study.post(b"ana", records)
    (partition,) = study.kafka.busy_partitions()
    for is_stored in (True, True, False, False, False):
        study.kafka.settle(partition, is_stored=is_stored, is_acknowledged=is_stored)
    study.post(b"ana", records)
    study.settle_all()
    assert study.kafka.logs[partition] == records


@pytest.mark.parametrize(("is_compacted", "last"), [(False, b"off"), (True, b"on")])
def test_on_a_compacted_topic_a_value_that_was_replaced_is_not_taken_over(
    monkeypatch, is_compacted, last
):
    study = Study(monkeypatch)
    time_out(study, b"ana", [(b"a", b"on")], is_compacted=is_compacted)
    for value in (b"off", b"on"):
        study.post(b"ana", [(b"a", value)], is_compacted=is_compacted)
        study.settle_all()
    assert study.kafka.logs[murmur2(b"a", PARTITIONS)][-1] == (b"a", last)
