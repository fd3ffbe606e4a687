import time
from types import SimpleNamespace

import pytest

from app.tokens.grants.exchange import RunControl
from tests.tokens.home import Home, enc, refreshing
from tests.tokens.provider import Accounts, Provider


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


@pytest.fixture
def accounts(provider):
    accounts = Accounts("ana", "ben")
    provider.answers(lambda sent: b"" if sent.target == "/revoke" else accounts(sent))
    return accounts


@pytest.fixture
def participant(home, provider, accounts):
    def participant(name="ana", changes=None):
        properties = refreshing("", action="x", client_id="app", client_secret=enc("hush")) | {
            "extract.table.name": name,
            "sluicegate.authorization.uri": f"{provider.url}/login?prompt=login",
            "sluicegate.authorization.scope": "sleep steps",
            "sluicegate.revocation.uri": f"{provider.url}/revoke",
        }
        return home.job(properties | (changes or {}), f"{name}.pull")

    return participant


@pytest.fixture
def paste(home, monkeypatch):
    """Runs `token-authorize --paste` with a state that is known in advance."""
    monkeypatch.setattr("authlib.oauth2.client.generate_token", lambda: "s")
    return lambda job, query, *options: home.run(
        "token-authorize", "--paste", job, *options, input=f" http://127.0.0.1/callback?{query}\r\n"
    )


@pytest.fixture
def elsewhere():
    """A second provider. It answers as RFC 7009 asks for a token that it does not know."""
    endpoint = Provider()
    accounts = Accounts("cleo")
    endpoint.answers(lambda sent: b"" if sent.target == "/revoke" else accounts(sent))
    yield endpoint
    endpoint.close()
