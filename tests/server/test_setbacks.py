"""A new producer epoch casts doubt on the deliveries that may have been retried across it."""

import ctypes
import math
from contextlib import closing

import pytest
from confluent_kafka import KafkaError, Producer, cimpl

from workers.messages import Cause, PoolConfig, PoolError, Produce, Run
from workers.pool import Pool

PRODUCE_REQUEST = 0


@pytest.fixture
def broker():
    """A mock broker's address, and a function that makes it fail its next produce request."""
    library = ctypes.CDLL(cimpl.__file__)
    for name in ("new", "mock_cluster_new", "mock_cluster_bootstraps"):
        getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
    owner = ctypes.c_void_p(library.rd_kafka_new(0, None, None, 0))
    cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(owner, 1))
    address = ctypes.string_at(library.rd_kafka_mock_cluster_bootstraps(cluster)).decode()
    Producer({"bootstrap.servers": address}).list_topics("t", timeout=10)

    def fail_next(code):
        library.rd_kafka_mock_push_request_errors(
            cluster, PRODUCE_REQUEST, ctypes.c_size_t(1), code
        )

    yield address, fail_next
    library.rd_kafka_mock_cluster_destroy(cluster)
    library.rd_kafka_destroy(owner)


@pytest.mark.parametrize("own", [{}, {"log_level": "0"}, {"debug": "topic"}])
def test_only_a_retry_across_epochs_is_not_confirmed(broker, own, capfd):
    address, fail_next = broker
    connection = {"bootstrap.servers": address}
    config = PoolConfig(
        connection | own | {"enable.idempotence": "true"}, connection, 1, 6, 6, 6, 1
    )

    def cause():
        try:
            client.produce(Produce([Run("t", b"k", [b"v"])], 1, 2, 2**20), math.inf)
        except PoolError as error:
            return error.failure.cause

    with closing(Pool(config)) as pool:
        client = pool.client()
        assert cause() is None
        fail_next(KafkaError.REQUEST_TIMED_OUT)
        assert cause() is None
        # The client then starts an epoch and retries, and reports no failure.
        fail_next(KafkaError.UNKNOWN_PRODUCER_ID)
        assert [cause(), cause()] == [Cause.INTERRUPTED, None]
    assert ("IDEMPSTATE" in capfd.readouterr().err) == ("debug" in own)
