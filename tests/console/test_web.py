"""The console's guards, its JSON route and its parameters, through Flask's test client."""

import csv
import io
import json
import logging

import pytest
import requests

from app.activity.store import ActivityStore
from app.blocks.format import Block
from app.config import ConfigError
from app.console.caches import LocalCaches
from app.console.web import create_console
from app.demo.issuer import Issuer
from tests.console.running import running_console
from tests.console.support import SECRET, alive, event, load, parts_of
from tests.proxy.caller import CLIENT, PROJECT_ADMIN, SYSTEM_ADMIN
from tests.support.gateway import wait_for

PORTAL = {"url": "https://a.example/portal", "clientId": "c", "clientSecret": "hunter2"}
OIDC = {"issuer": "https://login.example", "clientId": "c", "clientSecret": "hunter2"}
PAGES = ["/", "/project?project=radar", "/project.csv?project=radar", "/api/status"]
PAGES += ["/participant?project=radar&user=ana", "/problems?project=radar"]
PAGES += ["/days.csv?project=radar"]


@pytest.fixture
def caches(own_site, record, tmp_path):
    events = [event("ana", records=1), event("olga", records=1, project="other")]
    record(*events, event("nobody's", records=1, project=""))
    caches = LocalCaches(own_site.settings(tmp_path))
    caches.read_once()
    return caches


@pytest.fixture
def make(own_site, caches, tmp_path):
    def make(**console):
        caches.settings = own_site.settings(tmp_path, console=console)
        return create_console(caches, secret=SECRET, cookie_key=b"key").test_client()

    return make


@pytest.fixture
def visitor(make):
    visitor = make()
    assert visitor.get(f"/?secret={SECRET}").status_code == 200
    return visitor


def read_csv(reply):
    return list(csv.DictReader(io.StringIO(reply.data.decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize("path", PAGES)
def test_every_page_needs_the_secret_is_read_only_and_is_not_cached(make, visitor, path):
    stranger = make()
    stranger.get("/?secret=wrong\u00e9")

    assert stranger.get(path).status_code == 401 and "ana" not in stranger.get(path).text
    assert visitor.post(path).status_code == 405
    reply = visitor.get(path)
    assert reply.status_code == 200 and reply.headers["Cache-Control"] == "no-store"
    assert reply.headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_only_known_host_names_are_served(make):
    visitor = make(address="0.0.0.0:8091", url="https://study.example/console/")

    def get(host, path=f"/console/?secret={SECRET}"):
        return visitor.get(path, headers={"Host": host})

    hosts = ["study.example", "localhost:1", "[::1]:1", "rebound.example", "0.0.0.0:8091", "["]
    assert [get(host).status_code for host in hosts] == [200] * 3 + [400] * 3
    for probe in ("/health", "/console/health"):
        assert get("pod.example", probe).json == {"loaded": True}
    cookie = get("study.example").headers["Set-Cookie"]
    assert all(part in cookie for part in ("Secure", "HttpOnly", "SameSite=Lax", "Path=/console"))
    assert SECRET not in cookie


@pytest.mark.parametrize(
    ("claims", "users"),
    [
        (PROJECT_ADMIN, ["ana"]),
        (SYSTEM_ADMIN, ["nobody's", "olga", "ana"]),
        ({"sub": "ana"}, []),
        (CLIENT, ["nobody's", "olga", "ana"]),
    ],
    ids=["staff", "system admin", "participant", "client"],
)
def test_a_bearer_token_sees_the_projects_of_its_staff_roles(make, site, claims, users):
    reply = make().get("/api/status", headers=site.headers(**claims))

    assert [row["user"] for row in reply.json["rows"]] == users


def test_bad_and_blocked_tokens_are_refused(make, site, caches):
    def status(token, path="/api/status"):
        return make().get(path, headers={"Authorization": f"Bearer {token}"}).status_code

    staff = site.issuer.token(**PROJECT_ADMIN)
    assert status(Issuer().token(**PROJECT_ADMIN)) == 401
    assert status(site.issuer.token(**PROJECT_ADMIN, exp=1)) == 401
    assert [status(staff, f"/api/status?project={p}") for p in ("other", "none", "")] == [403] * 3
    assert (status(staff), status(SECRET)) == (200, 200)
    assert status(site.issuer.token(**CLIENT, scope=["MEASUREMENT.CREATE"])) == 403
    caches.blocks = {("user", "anna"): Block("user", "anna", "Left")}
    assert status(staff) == 403


def test_pages_hold_everybody_once_while_states_change(visitor, caches):
    def everybody(*more):
        events = (event(f"u{n:03}", 30 * (n % 2), records=1, project="big") for n in range(250))
        return load([*parts_of([*events, *more]), alive()])

    caches.activity, users = everybody(), []
    url = "/api/status?state=silent&state=sending&state=stuck"

    while url:
        reply = visitor.get(url).json
        users, url = users + [row["user"] for row in reply["rows"]], reply["next"]
        assert url is None or url.startswith("http://localhost/api/status?")
        caches.activity = everybody(event("u240", check="forbidden", project="big"))

    assert users == [f"u{n:03}" for n in range(250)]
    last_page = visitor.get("/project?project=big&show=all&page=9").text
    assert "u249" in last_page and "u198" not in last_page and "Page 3 of 3" in last_page


def test_a_search_ignores_accents_and_the_chosen_group(visitor, caches):
    caches.activity = load(parts_of([event("José", records=1), event("ana", check="forbidden")]))

    for group in ("", "&show=call", "&state=stuck"):
        page = visitor.get(f"/project?project=radar&search=JOSE{group}").text
        assert "José" in page and "user=ana" not in page


def test_the_totals_of_the_export_and_of_the_page_name_the_same_period(visitor, caches):
    caches.activity = load(parts_of(event("ana", 24 * days, records=days) for days in (40, 2)))

    (row,) = read_csv(visitor.get("/project.csv?project=radar"))
    page = visitor.get("/participant?project=radar&user=ana").text

    days = [name for name in row if name[0].isdigit()]
    assert (row["records"], row["from"], row["to"], len(days)) == ("2", days[0], days[-1], 30)
    assert "In the last 30 days: 2 records" in page


def test_views_and_exports_are_logged_with_their_reader_and_without_the_secret(make, site, caplog):
    caplog.set_level(logging.INFO)
    visitor = make()
    visitor.get(f"/days.csv?project=radar&search=a%0Ab&secret={SECRET}")
    visitor.get("/api/status?project=other", headers=site.headers(**PROJECT_ADMIN))

    lines = [json.loads(text[7:]) for text in caplog.messages if text.startswith("access ")]
    assert [(each["reader"], each["path"], each["query"], each["status"]) for each in lines] == [
        (None, "/days.csv", {"project": "radar", "search": "a\nb"}, 200),
        ("anna", "/api/status", {"project": "other"}, 403),
    ]
    assert SECRET not in caplog.text and len(caplog.text.splitlines()) == 2


@pytest.mark.parametrize(
    "parameter", ["days=0", "days=91", "silent=24", "state=odd", "show=x", "after=x"]
)
def test_a_bad_parameter_is_named(visitor, parameter):
    reply = visitor.get(f"/api/status?{parameter}")

    assert reply.status_code == 400 and parameter.split("=")[0] in reply.json["error_description"]


@pytest.mark.parametrize("id_", ["=1", "+1", "-1", "@a", " =1", "\t=1", "a;=1", "a\n=1", "\uff1d1"])
@pytest.mark.parametrize("path", ["/project.csv", "/days.csv"])
def test_no_cell_of_an_export_begins_a_formula(visitor, caches, path, id_):
    caches.activity = load(parts_of([event(id_, records=1, project=id_)]))

    (row,) = read_csv(visitor.get(path, query_string={"project": id_, "days": 1}))

    assert row["project"] == row["user"] != id_ and row["user"].replace("'", "") == id_
    assert row["user"].rpartition(";")[2].rpartition("\n")[2].startswith("'")


def test_no_page_is_served_while_the_console_loads(visitor, caches):
    caches.activity = ActivityStore()

    for path in PAGES:
        assert visitor.get(path).status_code == 503 and "0%" in visitor.get(path).text


@pytest.mark.parametrize(
    ("section", "login"),
    [
        ({"portal": PORTAL}, None),
        ({"portal": PORTAL, "url": "https://a.example"}, "portal"),
        ({"portal": PORTAL | {"login": False}, "url": "https://a.example"}, None),
        ({"portal": PORTAL | {"tokenUrl": "https://hydra"}, "url": "https://a.example"}, None),
        ({"portal": PORTAL, "url": "https://a.example", "oidc": OIDC}, "oidc"),
        ({"oidc": OIDC | {"issuer": "https://a.example/managementportal/"}}, "portal"),
    ],
)
def test_which_login_the_settings_choose(settings_with, section, login):
    console = settings_with(console=section).console

    assert ("oidc" if console.oidc else "portal" if console.has_login else None) == login
    assert "hunter2" not in repr(console)


@pytest.mark.parametrize(
    ("section", "said"),
    [
        ({"oidc": {"issuer": "https://login.example"}}, "console.oidc also needs clientId"),
        ({"portal": {"url": "https://a.example"}}, "also needs clientId and clientSecret"),
        ({"expect": [{"topic": "a"}]}, r"console.expect\[0\] also needs within"),
        ({"expect": [{"within": "7"}]}, "such as 24h, or else never"),
        ({"expect": {"radar": "never"}}, "console.expect must be a list"),
        ({"notify": [{"project": "a"}]}, "also needs url"),
        ({"address": "8091"}, "console.address must be host:port"),
        ({"url": "https://a.example/<b>"}, "console.url must have a path"),
    ],
)
def test_wrong_settings_are_named(settings_with, section, said):
    with pytest.raises(ConfigError, match=said):
        settings_with(console=section)


def test_a_running_console_follows_new_activity_and_erasure(operator, record, config):
    with running_console(operator.config, "--port", "0") as console:

        def users():
            headers = {"Authorization": f"Bearer {console.secret}"}
            rows = requests.get(f"{console.url}/api/status", headers=headers).json()["rows"]
            return [(row["user"], row["issuer"]) for row in rows]

        assert console.url.startswith("http://127.0.0.1:") and users() == []
        record(event("ana", 48, records=1), event("ana", records=1, rehearsal=True))
        record(event("ana", records=1, issuer="https://other"), event("anabel", records=1))
        wait_for(lambda: len(users()) == 3, "the new activity")

        assert "Activity rows erased: 2." in operator.run("erase", "--user", "ana", "--yes").stdout

        wait_for(lambda: users() == [("ana", "https://other"), ("anabel", None)], "the erasure")
        taken = operator.run("console", "--port", console.url.rpartition(":")[2])
        assert taken.exit_code == 1 and "Choose another with --port" in taken.stderr
