import time
from types import SimpleNamespace

import pytest

from app.tokens.grants.exchange import RunControl
from tests.tokens.home import Home
from tests.tokens.provider import Provider


@pytest.fixture
def provider():
    endpoint = Provider()
    yield endpoint
    endpoint.close()


@pytest.fixture
def home(tmp_path, provider, monkeypatch, waits):
    monkeypatch.setenv("TOKEN_HOME", str(tmp_path))
    monkeypatch.delenv("SLUICEGATE_JOB_ROOT", raising=False)
    return Home(tmp_path, provider.url)


@pytest.fixture
def waits(monkeypatch):
    """The pauses between attempts, recorded in place of being slept."""
    pauses = []
    monkeypatch.setattr(RunControl, "sleep", lambda self, seconds: pauses.append(seconds))
    return pauses


@pytest.fixture
def clock(monkeypatch):
    """Moves the wall clock."""
    real = time.time
    shift = SimpleNamespace(seconds=0)
    monkeypatch.setattr(time, "time", lambda: real() + shift.seconds)
    return shift
