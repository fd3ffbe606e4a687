"""The routes through Flask's test client, with Kafka in memory and no pool."""

from functools import partial

import pytest

from app import create_app
from tests.proxy.caller import Caller
from tests.support.memory_kafka import MemoryKafka
from tests.support.site import Site


@pytest.fixture
def site(site):
    return Site(MemoryKafka(), site.registry, site.issuer)


@pytest.fixture
def kafka(site):
    return site.broker


@pytest.fixture
def settings_with(site, tmp_path):
    return partial(site.settings, tmp_path)


@pytest.fixture
def app(settings_with, kafka):
    """For pytest-flask's `client`. It lists the topics at its first request."""
    return create_app(settings_with(), kafka)


@pytest.fixture
def make_caller(site, make_client):
    return lambda **sections: Caller(site, make_client(**sections))


@pytest.fixture
def caller(make_caller):
    return make_caller()
