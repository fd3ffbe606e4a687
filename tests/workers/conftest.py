from contextlib import ExitStack, closing

import pytest

from tests.support.kafka_mock import FaultyBroker
from workers.pool.launcher import Pool


@pytest.fixture
def broker():
    with FaultyBroker(brokers=2) as broker:
        for topic in ("sick", "well"):
            broker.create_topic(topic)
        yield broker


@pytest.fixture
def start_pool():
    with ExitStack() as stack:
        yield lambda config: stack.enter_context(closing(Pool(config)))
