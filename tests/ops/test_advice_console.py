"""The findings of `check` about the console, each planted and then mended by its advice."""

import re

import pytest

from app.demo.broker import Broker
from tests.console.test_digest import Hook
from tests.ops.advice import Check
from tests.support.portal import Portal
from tests.support.site import Site

CONSOLE = "https://radar.example.org/console"


@pytest.fixture
def check(site, tmp_path):
    with Broker() as broker:
        site = Site(broker, site.registry, site.issuer)
        site.topic()
        yield Check(site, tmp_path)


@pytest.fixture
def portal():
    with Portal() as portal:
        portal.enrol("ana", project="sleep")
        yield portal


def test_the_portals_client(check, portal):
    check.set(console={"url": CONSOLE, "portal": portal.section(clientSecret="wrong")})

    with check.mending("login_client_refused", "roster_unavailable"):
        check.set(console={"portal": portal.section()})

    assert [row for row in check.faults() if row["part"] in ("roster", "console login")] == []


def test_a_portal_whose_own_login_is_off(check, portal):
    check.set(console={"url": CONSOLE, "portal": portal.section()})
    portal.failing = "/oauth/token_key"

    with check.mending("login_unavailable") as found:
        assert "Start that server, or correct console.portal.url" in found["fix"]
        portal.failing = None


def test_keycloak(check, keycloak):
    client = {"id": "c", "clientId": "console", "secret": "s3", "redirectUris": ["https://old/"]}
    realm = keycloak.create_realm({"clients": [client]})
    oidc = {"issuer": realm.issuer + "x", "clientId": "console", "clientSecret": "wrong"}
    check.set(console={"url": CONSOLE, "oidc": oidc})

    with check.mending("login_unavailable"):
        check.set(console={"oidc": {"issuer": realm.issuer}})
    with check.mending("login_client_refused"):
        check.set(console={"oidc": {"clientSecret": "s3"}})
    with check.mending("login_request_refused") as found:
        uri = re.search(r"redirect URI (\S+),", found["fix"])[1]
        assert uri == f"{CONSOLE}/login/callback"
        realm.admin("PUT", "/clients/c", json=client | {"redirectUris": [uri]})
    check.set(console={"oidc": {"scope": "groups"}})
    with check.mending("login_request_refused") as found:
        assert found["text"].endswith("invalid_scope")
        check.set(console={"oidc": {"scope": "email"}})

    assert [row for row in check.faults() if row["part"] == "console login"] == []


def test_the_digests_addresses(check, portal):
    def notify(url, project="sleep"):
        check.set(
            console={"portal": portal.section(), "notify": [{"url": url, "project": project}]}
        )

    with Hook() as hook:
        notify("pigeon://hunter2", "Sleep")
        with check.mending("invalid_setting", "unmatched_pattern") as found:
            assert "hunter2" not in str(found)
            notify(hook.address("broken"))
        assert hook.messages == []
        check.options = ["--notify"]
        with check.mending("notify_failed"):
            notify(hook.address("staff"))

    assert hook.messages[-1][:2] == ("staff", "A test of Sluicegate")
