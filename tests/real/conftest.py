from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import pytest

from app.demo.issuer import Issuer
from tests.support import kafka_node
from tests.support.gateway import Gateway
from tests.support.kafka import Cluster
from tests.support.registry import RealRegistry
from tests.support.site import Site


@pytest.fixture(scope="package")
def real(tmp_path_factory):
    """The broker creates topics on demand, as Kafka does by default, so that we could too."""
    cluster = Cluster(tmp_path_factory.mktemp("kafka"))
    with ExitStack() as stack:
        with (
            mock.patch.dict(kafka_node._SETTINGS, {"auto.create.topics.enable": "true"}),
            ThreadPoolExecutor() as threads,
        ):
            broker, registry = threads.map(stack.enter_context, (cluster, RealRegistry()))
        yield Site(broker, registry, stack.enter_context(Issuer()))


@pytest.fixture
def serve(real, tmp_path):
    """Starts a gateway, which knows the topics that were created before."""
    with ExitStack() as stack:

        def serve(*, env=None, ready_path="/health/ready", **sections):
            env = {"WEB_CONCURRENCY": "1", **(env or {})}
            content = real.gateway_file(**sections)
            return stack.enter_context(Gateway(tmp_path, content, env=env, ready_path=ready_path))

        yield serve
