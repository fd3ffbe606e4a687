"""Login through a stand-in for ManagementPortal, in Chromium and behind the shipped nginx lines."""

import pytest
import requests
import yaml

from tests.console.running import nginx_with, running_console
from tests.console.support import ENTER
from tests.ops.operator import Operator
from tests.support.daemon import unused_port
from tests.support.gateway import ROOT, wait_for
from tests.support.portal import Portal

SHIPPED = ROOT / "docker" / "console"
ZOE, ANA = (f"/participant?project=radar&user={user}" for user in ("zoe", "ana"))


@pytest.fixture(scope="module")
def portal():
    with Portal() as portal:
        portal.add_project("radar", "clinic")
        portal.add_project("sleep", "clinic")
        portal.add_project("other", "elsewhere")
        for user, project in (("zoe", "radar"), ("ana", "radar"), ("otis", "other")):
            portal.enrol(user, project=project)
        portal.staff = {
            "rita": ["radar:ROLE_PROJECT_ADMIN"],
            "otto": ["other:ROLE_PROJECT_ANALYST"],
            "olive": ["clinic:ROLE_ORGANIZATION_ADMIN"],
            "lea": ["radar:ROLE_PROJECT_ADMIN"],
        }
        yield portal


@pytest.fixture(scope="module")
def console(live_study, portal, tmp_path_factory):
    """One host serves it and the portal, as in RADAR. It has the variables of the ingress."""
    home, port, public = tmp_path_factory.mktemp("portal-login"), unused_port(), unused_port()
    lines = (SHIPPED / "nginx.conf").read_text().replace("console:8091", f"127.0.0.1:{port}")
    to_portal = f"location /managementportal/ {{ proxy_pass {portal.url}/; }}"
    values = yaml.safe_load((SHIPPED / "ingress-values.yml").read_text())
    env = {each["name"]: each.get("value", portal.client_secret) for each in values["extraEnvVars"]}
    env["GATEWAY_SETTINGS"] = "# The shipped ConfigMap has only comments."
    (host,), path = values["ingress"]["hosts"], values["ingress"]["path"]
    assert env["CONSOLE_URL"] == f"https://{host}{path}"
    env = {k: v.replace(f"https://{host}", f"http://127.0.0.1:{public}") for k, v in env.items()}
    env |= {"CONSOLE_ADDRESS": f"127.0.0.1:{port}", "TMPDIR": str(home)}
    portal.client_id = env["CONSOLE_PORTAL_CLIENT_ID"]
    portal.redirect_uris.append(f"{env['CONSOLE_URL']}/login/callback")
    with (
        nginx_with(home, public, f"server {{ listen 127.0.0.1:{public};\n{lines}\n{to_portal} }}"),
        running_console(Operator(home, live_study).config, env=env) as console,
    ):
        assert requests.get(f"http://127.0.0.1:{port}/health", timeout=30).json()["loaded"]
        yield console


def type_name(browser, name):
    wait_for(lambda: browser.texts("#username"), "the portal's form")
    browser.find("#username").send_keys(name, ENTER)
    browser.wait_for(".account span", [name])


def log_in(browser, url, name):
    browser.open(url)
    type_name(browser, name)


def log_out(browser):
    browser.find(".account button").click()
    browser.wait_for("#provider", ["You are logged out of ManagementPortal too."])


def test_staff_land_where_they_asked_and_the_view_is_logged(browser, console):
    log_in(browser, console.url + ZOE, "rita")

    assert browser.texts("h1") == ["zoe"] and console.secret == ""
    browser.open(f"{console.url}/project?project=other")
    assert browser.texts("h1") == ["You cannot see this"]
    logged = '"reader": "rita", "name": "rita", "client_id": "sluicegate_console", "path": '
    assert f'{logged}"/console/participant"' in console.daemon.log.read_text()


def test_an_organization_admin_sees_its_projects(browser, console):
    log_in(browser, console.url, "olive")

    assert browser.texts(".projects strong") == ["radar", "sleep", "radar"]


@pytest.mark.parametrize("session", ["open", "ended"])
def test_after_a_logout_back_does_not_open_the_account(browser, console, session):
    log_in(browser, console.url + ZOE, "rita")
    if session == "ended":
        (cookie,) = (each for each in browser.driver.get_cookies() if "sluicegate" in each["name"])
        browser.driver.delete_cookie(cookie["name"])

    log_out(browser)

    browser.driver.back()
    wait_for(lambda: browser.texts("#username"), "the portal's form")


def test_two_bookmarks_each_land_on_their_own_participant(browser, console):
    browser.open(console.url + ZOE)
    with browser.second_tab():
        log_in(browser, console.url + ANA, "rita")
        assert browser.texts("h1") == ["ana"]

    type_name(browser, "rita")

    assert browser.texts("h1") == ["zoe"]


def test_back_after_a_login_and_a_spent_code_leave_one_logged_in(browser, console, portal):
    log_in(browser, console.url + ZOE, "rita")
    browser.driver.back()
    browser.driver.refresh()
    browser.wait_for(".account span", ["rita"])

    browser.open(f"{console.url}/login/callback?code=spent&state=gone")

    assert browser.texts(".account span") == ["rita"]


def test_a_failing_token_endpoint_is_said_and_the_next_login_works(browser, console, portal):
    browser.open(console.url + ZOE)
    portal.failing = "/oauth/token?"
    try:
        browser.find("#username").send_keys("rita", ENTER)
        wait_for(lambda: "has failed" in "".join(browser.texts("main")), "the failure")
    finally:
        portal.failing = None

    browser.find(".message a").click()

    browser.wait_for(".account span", ["rita"])


def test_an_open_page_shows_nothing_of_the_next_user_nor_begins_a_login(browser, console):
    log_in(browser, f"{console.url}/project?project=radar&show=all", "rita")
    with browser.second_tab():
        browser.open(console.url)
        log_out(browser)
    browser.update()
    browser.wait_for("h1", ["You are not logged in"])
    assert not any("login_" in each["name"] for each in browser.all_cookies())

    browser.find(".message .button").click()
    type_name(browser, "rita")
    with browser.second_tab():
        browser.open(console.url)
        log_out(browser)
        log_in(browser, console.url, "otto")
        assert browser.texts("[data-row]") == ["otis"]
    browser.update()

    browser.wait_for("h1", ["You cannot see this"])
    assert browser.texts(".account span") == ["otto"] and browser.texts("[data-row]") == []


def test_a_blocked_account_can_log_out(browser, console):
    log_in(browser, console.url, "lea")
    assert browser.texts(".message p")[0] == "An operator has blocked this account."

    log_out(browser)


@pytest.mark.external
def test_the_consoles_client_token_reads_the_json_route(console, portal):
    def get(token):
        headers = {"Authorization": f"Bearer {token}"}
        return requests.get(f"{console.url}/api/status", headers=headers, timeout=30)

    assert {"zoe", "otis"} <= {row["user"] for row in get(portal.client_token()).json()["rows"]}
    assert get(portal.client_token(scope=["PROJECT.READ"])).status_code == 403
    assert get(Portal().client_token(client_id=portal.client_id)).status_code == 401
