"""A producer's retry keys, with the test in the place of the thread that follows their topic."""

import time
from unittest import mock

import msgspec
import pytest
from confluent_kafka import KafkaError

from workers.messages import Cause, Delivered, IdempotencyKey, LookUp, NotFound, PoolConfig
from workers.pool import replication
from workers.topics.reader import KafkaRecord
from workers.topics.shared import SharedTopicError

KEY = bytes(32)
FIRST = Delivered([(0, 7, 2)], b"memo")


@pytest.fixture
def keys():
    config = PoolConfig({}, {}, 2, 6, retry_window_s=60, is_gateway=False)
    with mock.patch.object(replication, "Follower"), mock.patch.object(replication, "TopicWriter"):
        return replication.Replication(config)


def record(key=KEY, version=1, age_s=0, offset=7):
    """Format 1, as docs/reference/formats.md has it."""
    value = [version, int((time.time() - age_s) * 1000), b"digest", [[0, offset, 2]], b"memo"]
    return KafkaRecord(0, 0, key, msgspec.msgpack.encode(value))


def ask(keys, key=KEY, digest=b"digest"):
    answers = []
    keys.look_up(LookUp(IdempotencyKey(key, digest)), answers.append)
    return answers


def error(code):
    return SharedTopicError("_sluicegate_retries", "read", KafkaError(code))


def test_no_key_is_called_new_before_the_topic_is_read(keys):
    known, unknown = ask(keys), ask(keys, bytes(31))
    assert known == unknown == []
    keys.apply([record(), record(offset=9)])
    keys.caught_up(time.monotonic())
    assert (known, unknown) == ([FIRST], [NotFound()])
    assert ask(keys, digest=b"another")[0].cause is Cause.KEY_REUSED


def test_an_outage_fails_a_keyed_post_only_until_the_topic_has_been_read(keys):
    for _ in range(2):
        answers = ask(keys)
        keys.fell_behind(error(KafkaError._TIMED_OUT))
        assert [answer.cause for answer in answers] == [Cause.UNAVAILABLE]
    keys.caught_up(time.monotonic())
    keys.fell_behind(error(KafkaError._TIMED_OUT))
    assert ask(keys) == [NotFound()]


def test_a_missing_right_fails_no_post(keys):
    answers = ask(keys)
    keys.fell_behind(error(KafkaError.TOPIC_AUTHORIZATION_FAILED))
    assert answers == [NotFound()]


def test_keys_that_are_old_or_unreadable_are_skipped(keys):
    junk = [KafkaRecord(0, 0, KEY, value) for value in (None, b"", b"\xc1", b"\x91\x01")]
    keys.apply([*junk, record(age_s=61), record(version=2)])
    keys.caught_up(time.monotonic())
    assert ask(keys) == [NotFound()]
