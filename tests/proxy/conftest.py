import pytest

from app import create_app
from tests.proxy.caller import Caller


@pytest.fixture
def app(settings_with, pool):
    """For pytest-flask's `client`. It lists the topics at its first request."""
    return create_app(settings_with(), pool)


@pytest.fixture
def make_caller(site, make_client):
    return lambda **sections: Caller(site, make_client(**sections))


@pytest.fixture
def caller(make_caller):
    return make_caller()
