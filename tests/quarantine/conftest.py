"""Each test has a broker of its own, since all gateways of a cluster share one quarantine."""

import json
from contextlib import ExitStack, closing

import pytest

from app import create_app
from app.demo.broker import Broker
from app.pool import command_config, pool_config
from tests.ops.operator import Operator
from tests.proxy.caller import Caller
from tests.quarantine.stock import LimitedSite
from tests.support.site import Site
from workers.pool.launcher import Pool
from workers.telemetry.activity import recorder
from workers.telemetry.pipe import PipeReader, PipeWriter, socket_pair


@pytest.fixture
def own(site):
    with Broker() as broker:
        yield Site(broker, site.registry, site.issuer)


@pytest.fixture
def topic(own):
    return own.topic()


@pytest.fixture
def operator(own, tmp_path):
    return Operator(tmp_path, own.gateway_file())


@pytest.fixture
def make_caller(own, tmp_path):
    """A fresh gateway that holds every sender's records."""
    with (
        closing(Pool(pool_config(own.settings(tmp_path)))) as pool,
        closing(pool.client()) as client,
    ):

        def make_caller(**sections):
            settings = own.settings(tmp_path, quarantine={"enabled": True}, **sections)
            return Caller(own, create_app(settings, client).test_client())

        yield make_caller


@pytest.fixture
def post(make_caller):
    def post(topic, body, content_type="application/json", **claims):
        data = body if isinstance(body, bytes) else json.dumps(body)
        claims = claims or {"grant_type": "client_credentials"}
        reply = make_caller().post(topic, data, content_type, **claims)
        assert reply.json["quarantined"]
        return reply

    return post


@pytest.fixture
def real(site, apache_kafka):
    """Apache Kafka without topics, and an account that may only describe them."""
    apache_kafka.reset()
    return LimitedSite(apache_kafka, site.registry, site.issuer)


@pytest.fixture
def start_heartbeat(real, tmp_path, monkeypatch):
    """Runs the part of a gateway that closes segments, every second in place of ten minutes.

    Starting it returns the pipe that takes its counts.
    """
    monkeypatch.setattr(recorder, "HEARTBEAT_S", 1)
    with ExitStack() as stack:

        def start():
            ours, theirs = socket_pair()
            config = command_config(real.settings(tmp_path))
            stack.enter_context(closing(recorder.Recorder(config, PipeReader(theirs))))
            return stack.enter_context(closing(PipeWriter(ours)))

        yield start
