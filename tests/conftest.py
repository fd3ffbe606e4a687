import ctypes
from functools import partial

import pytest

from app import create_app
from app.demo.broker import Broker
from app.demo.issuer import Issuer
from app.demo.registry import Registry
from app.pool import pool_config
from tests.support.kafka import Cluster
from tests.support.keycloak import Keycloak
from tests.support.site import Site
from workers.pool.launcher import Pool
from workers.telemetry.log import flush_logs


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call():
    """A thread writes the log, and its last lines belong in the output of their own test."""
    try:
        return (yield)
    finally:
        flush_logs()


@pytest.fixture(scope="session")
def site():
    # The broker ends with the process. Destroying it after a whole run, while the applications of
    # earlier tests still follow its topics, can end pytest with a segmentation fault.
    broker = Broker().__enter__()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(broker))
    with Registry() as registry, Issuer() as issuer:
        yield Site(broker, registry, issuer)


@pytest.fixture(scope="session")
def running_kafka(tmp_path_factory):
    settings = {
        # This is Kafka's default, so a client that asked for a topic carelessly would create it.
        "auto.create.topics.enable": "true",
        # Deleted and compacted records leave the disk within a test's patience.
        "log.retention.check.interval.ms": 200,
        "log.initial.task.delay.ms": 0,
        "log.cleaner.backoff.ms": 200,
        "log.segment.delete.delay.ms": 100,
    }
    with Cluster(tmp_path_factory.mktemp("kafka"), settings=settings) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def apache_kafka(running_kafka):
    """One real broker, which modules use in turn. Each finds it running and without topics."""
    running_kafka.reset()
    return running_kafka


@pytest.fixture(scope="session")
def keycloak(tmp_path_factory):
    with Keycloak(tmp_path_factory.mktemp("keycloak")) as server:
        yield server


@pytest.fixture(scope="session")
def settings_with(site, tmp_path_factory):
    return partial(site.settings, tmp_path_factory.mktemp("settings"))


@pytest.fixture(scope="session")
def pool(settings_with):
    pool = Pool(pool_config(settings_with(kafka={"producers": 2})))
    yield pool
    pool.close()


@pytest.fixture
def kafka(pool):
    return pool.client()


@pytest.fixture
def make_client(settings_with, kafka):
    """A test client of a fresh app, with sections merged into its gateway.yml.

    It lists the topics at its first request, so create them before that.
    """
    return lambda **sections: create_app(settings_with(**sections), kafka).test_client()


@pytest.fixture
def topic(site):
    return site.topic()
