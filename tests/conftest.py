import pytest
import yaml

from app import create_app
from app.config import load_settings
from app.demo.broker import Broker
from app.demo.issuer import Issuer
from app.demo.registry import Registry
from app.ingest.pool_config import pool_config
from tests.support.keycloak import Keycloak
from tests.support.site import Site
from workers.pool import Pool


@pytest.fixture(scope="session")
def site():
    with Broker() as broker, Registry() as registry, Issuer() as issuer:
        yield Site(broker, registry, issuer)


@pytest.fixture(scope="session")
def settings_with(site, tmp_path_factory):
    def settings_with(**sections):
        path = tmp_path_factory.mktemp("settings") / "gateway.yml"
        path.write_text(yaml.safe_dump(site.gateway_file(**sections)))
        return load_settings(path, environ={})

    return settings_with


@pytest.fixture(scope="session")
def pool(settings_with):
    pool = Pool(pool_config(settings_with(kafka={"producers": 2})))
    yield pool
    pool.close()


@pytest.fixture
def make_client(settings_with, pool):
    """A test client of a fresh app, with sections merged into its gateway.yml.

    It lists the topics at its first request, so create them before that.
    """
    return lambda **sections: create_app(settings_with(**sections), pool).test_client()


@pytest.fixture
def topic(site):
    return site.topic()


@pytest.fixture(scope="session")
def keycloak(tmp_path_factory):
    with Keycloak(tmp_path_factory.mktemp("keycloak")) as server:
        yield server
