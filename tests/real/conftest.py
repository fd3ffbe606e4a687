from contextlib import ExitStack

import pytest

from tests.support.gateway import Gateway
from tests.support.registry import RealRegistry
from tests.support.site import Site


@pytest.fixture(scope="package")
def real_registry():
    with RealRegistry() as registry:
        yield registry


@pytest.fixture(scope="module")
def real(apache_kafka, real_registry, site):
    return Site(apache_kafka, real_registry, site.issuer)


@pytest.fixture
def serve(real, tmp_path):
    """Starts a gateway, which knows the topics that were created before."""
    with ExitStack() as stack:

        def serve(*, env=None, ready_path="/health/ready", **sections):
            env = {"WEB_CONCURRENCY": "1", **(env or {})}
            content = real.gateway_file(**sections)
            return stack.enter_context(Gateway(tmp_path, content, env=env, ready_path=ready_path))

        yield serve
