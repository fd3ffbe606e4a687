"""Login through real Keycloak, in Chromium."""

import json

import pytest
import requests

from app.demo.issuer import Issuer
from tests.console.running import running_console
from tests.console.support import ENTER
from tests.ops.operator import Operator
from tests.support.daemon import unused_port
from tests.support.gateway import wait_for
from tests.support.keycloak import user


@pytest.fixture(scope="module")
def url():
    return f"http://127.0.0.1:{unused_port()}/console"


@pytest.fixture(scope="module")
def realm(keycloak, url):
    roles = {
        "rita": "radar:ROLE_PROJECT_ADMIN",
        "otto": "other:ROLE_PROJECT_ANALYST",
        "ana": "radar:ROLE_PARTICIPANT",
    }
    audience = {"included.client.audience": "console", "access.token.claim": "true"}
    client = {
        "clientId": "console",
        "secret": "the-secret",
        "redirectUris": [f"{url}/login/callback"],
        "directAccessGrantsEnabled": True,
        "attributes": {"pkce.code.challenge.method": "S256"},
        "protocolMappers": [
            {
                "name": "audience",
                "protocol": "openid-connect",
                "protocolMapper": "oidc-audience-mapper",
                "config": audience,
            }
        ],
    }
    return keycloak.create_realm(
        {
            "roles": {"realm": [{"name": role} for role in roles.values()]},
            "users": [user(name, realmRoles=[role]) for name, role in roles.items()],
            "clients": [client],
        }
    )


@pytest.fixture(scope="module")
def console(live_study, realm, url, tmp_path_factory):
    oidc = {"issuer": realm.issuer, "clientId": "console", "clientSecret": "the-secret"}
    section = {"address": url.split("/")[2], "url": url, "oidc": oidc}
    config = Operator(tmp_path_factory.mktemp("login"), live_study | {"console": section}).config
    with running_console(config) as console:
        yield console


def log_in(browser, url, name):
    browser.open(url)
    browser.find("#username").send_keys(name)
    browser.find("#password").send_keys("password", ENTER)
    browser.wait_for(".account span", [f"{name} Test"])


def test_staff_land_where_they_asked_and_see_only_their_projects(browser, console):
    log_in(browser, f"{console.url}/participant?project=radar&user=zoe", "rita")
    assert browser.texts("h1") == ["zoe"] and console.secret == ""

    browser.open(f"{console.url}/")
    assert browser.texts(".projects strong") == ["radar", "radar"]

    browser.find(".account button").click()
    wait_for(lambda: "/logout?" in browser.driver.current_url, "Keycloak's logout")
    browser.open(f"{console.url}/")
    assert browser.find("#password").is_displayed()


def test_a_logout_after_the_sessions_end_still_ends_keycloaks(browser, console):
    log_in(browser, f"{console.url}/", "rita")
    (cookie,) = (each for each in browser.driver.get_cookies() if "sluicegate" in each["name"])
    browser.driver.delete_cookie(cookie["name"])

    browser.find(".account button").click()

    wait_for(lambda: browser.texts("#kc-logout"), "Keycloak's question")
    browser.find("#kc-logout").click()
    wait_for(lambda: "You are logged out" in browser.driver.page_source, "Keycloak's logout")
    browser.open(f"{console.url}/")
    assert browser.find("#password").is_displayed()


def test_two_bookmarks_and_the_back_button_leave_one_logged_in(browser, console):
    browser.open(f"{console.url}/participant?project=radar&user=zoe")
    with browser.second_tab():
        log_in(browser, f"{console.url}/participant?project=radar&user=ana", "rita")
        assert browser.texts("h1") == ["ana"]
        browser.driver.back()
        browser.wait_for(".account span", ["rita Test"])

    browser.driver.refresh()

    browser.wait_for("h1", ["zoe"])


@pytest.mark.parametrize("name", ["otto", "ana"], ids=["other staff", "participant"])
def test_others_are_refused_the_project(browser, console, name):
    log_in(browser, f"{console.url}/", name)
    assert browser.texts(".projects li") == []

    for path in ("project", "project.csv", "participant"):
        browser.open(f"{console.url}/{path}?project=radar&user=zoe")
        assert browser.texts("h1") == ["You cannot see this"]
    browser.open(f"{console.url}/api/status")
    assert json.loads(browser.find("pre").text)["rows"] == []


def test_a_login_that_this_browser_did_not_begin_is_refused(browser, console):
    browser.open(f"{console.url}/login/callback?code=made-up&state=made-up")

    assert browser.texts(".message p")[0] == "The login did not succeed."


def test_the_providers_access_token_opens_the_json_route(console, realm):
    def get(name, kind="access_token"):
        client = {"client_id": "console", "client_secret": "the-secret", "scope": "openid"}
        tokens = realm.token(grant_type="password", username=name, password="password", **client)
        headers = {"Authorization": f"Bearer {tokens[kind]}"}
        return requests.get(f"{console.url}/api/status?project=radar", headers=headers)

    assert "zoe" in {row["user"] for row in get("rita").json()["rows"]}
    forged = Issuer().token(iss=realm.issuer, aud="console", roles=["ROLE_SYS_ADMIN"])
    headers = {"Authorization": f"Bearer {forged}"}
    assert requests.get(f"{console.url}/api/status", headers=headers).status_code == 401
    assert (get("otto").status_code, get("rita", "id_token").status_code) == (403, 401)
