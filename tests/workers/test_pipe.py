"""The pipe that carries metrics and activity to the supervisor."""

from contextlib import closing

import pytest
from msgspec import msgpack

from tests.support.gateway import wait_for
from workers.telemetry.activity.format import ActivityKey, Counts, Increment
from workers.telemetry.pipe import PipeReader, PipeWriter, socket_pair


class Pipe:
    def __init__(self):
        ours, theirs = socket_pair()
        self.writer, self.reader = PipeWriter(ours), PipeReader(theirs)
        self.events, self.increments = [], []
        self.reader.handlers["metrics"] = lambda _, items: self.events.extend(msgpack.decode(items))
        self.reader.handlers["activity"] = lambda _, items: self.increments.extend(
            msgpack.decode(items, type=list[Increment])
        )

    def count(self, user):
        self.writer.add([(ActivityKey(1, False, "", "radar", user), "phone", "steps", Counts(1))])

    def records(self):
        return sum(counts.records for *_, counts in self.increments)


@pytest.fixture
def pipe():
    pipe = Pipe()
    with closing(pipe.writer):
        yield pipe


def test_both_kinds_arrive_without_a_flush(pipe):
    pipe.writer.record(("records", 2, ("steps",)))
    pipe.count("ana")
    wait_for(lambda: pipe.events and pipe.increments, "the datagrams")
    assert (pipe.events, pipe.records()) == ([["records", 2, ["steps"]]], 1)


def test_no_activity_is_dropped_because_metrics_are_many(pipe):
    for number in range(5000):
        for _ in range(60):
            pipe.writer.record(("records", 1, ("steps",)))
        pipe.count(f"user-{number % 2500}")
    pipe.writer.flush()
    pipe.reader.drain()
    assert pipe.records() == 5000


def test_a_metric_that_cannot_be_recorded_does_not_stop_activity(pipe, caplog):
    pipe.reader.handlers["metrics"] = lambda *_: int("not a number")
    pipe.writer.record(("records", 1, ()))
    wait_for(lambda: "cannot be recorded" in caplog.text, "the failure")
    pipe.count("ana")
    wait_for(lambda: pipe.records() == 1, "the count")
