"""The console's guards, its JSON route and its parameters, through Flask's test client."""

import csv
import io
import time
from types import SimpleNamespace

import pytest
import requests

from app.activity.store import ActivityStore
from app.blocks.format import Block
from app.config import ConfigError
from app.console.web import create_console
from app.demo.issuer import Issuer
from tests.console.running import running_console
from tests.console.support import event, load, parts_of
from tests.proxy.caller import CLIENT, PROJECT_ADMIN, SYSTEM_ADMIN
from tests.support.gateway import wait_for

SECRET = "the-secret"
PAGES = ["/", "/project?project=radar", "/project.csv?project=radar", "/api/status"]
PAGES += ["/participant?project=radar&user=ana"]


@pytest.fixture
def caches():
    events = [event("ana", records=1), event("olga", records=1, project="other")]
    store = load(parts_of([*events, event("nobody's", records=1, project="")]))
    return SimpleNamespace(activity=store, is_loaded=True, blocks={}, quarantine=None, errors={})


@pytest.fixture
def make(settings_with, caches):
    return lambda **console: create_console(
        settings_with(console=console), caches, secret=SECRET
    ).test_client()


@pytest.fixture
def visitor(make):
    visitor = make()
    assert visitor.get(f"/?secret={SECRET}").status_code == 200
    return visitor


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
    assert get("pod.example", "/console/health").json == {"loaded": True}
    cookie = get("study.example").headers["Set-Cookie"]
    assert all(part in cookie for part in ("Secure", "HttpOnly", "SameSite=Lax", "Path=/console"))
    assert SECRET not in cookie


@pytest.mark.parametrize(
    ("claims", "users"),
    [
        (PROJECT_ADMIN, ["ana"]),
        (SYSTEM_ADMIN, ["nobody's", "olga", "ana"]),
        ({"sub": "ana"}, []),
        (CLIENT, []),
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
    caches.blocks = {("user", "anna"): Block("user", "anna", "Left")}
    assert status(staff) == 403


def test_pages_hold_everybody_once(visitor, caches):
    load(parts_of(event(f"u{n:03}", records=1, project="big") for n in range(250)), caches.activity)
    users, path = [], "/api/status?project=big"

    while path:
        reply = visitor.get(path).json
        users, path = users + [row["user"] for row in reply["rows"]], reply["next"]

    assert users == [f"u{n:03}" for n in range(250)]
    last_page = visitor.get("/project?project=big&page=9").text
    assert "u249" in last_page and "u199" not in last_page and "Page 3 of 3" in last_page


@pytest.mark.parametrize("parameter", ["days=0", "days=91", "page=x", "silent=24", "state=odd"])
def test_a_bad_parameter_is_named(visitor, parameter):
    reply = visitor.get(f"/api/status?{parameter}")

    assert reply.status_code == 400 and parameter.split("=")[0] in reply.json["error_description"]


@pytest.mark.parametrize("id_", ["=1", "+1", "-1", "@a", " =1", "\t=1", "a;=1", "a\n=1", "\uff1d1"])
def test_no_cell_of_the_export_begins_a_formula(visitor, caches, id_):
    load(parts_of([event(id_, records=1, project=id_)]), caches.activity)

    reply = visitor.get("/project.csv", query_string={"project": id_})

    (row,) = csv.DictReader(io.StringIO(reply.data.decode("utf-8-sig"), newline=""))
    assert row["project"] == row["user"] != id_ and row["user"].replace("'", "") == id_
    assert row["user"].rpartition(";")[2].rpartition("\n")[2].startswith("'")


def test_loading_and_a_stale_copy_are_said(visitor, caches):
    caches.activity.current_at_epoch_s = time.time() - 600
    assert "out of date" in visitor.get("/").text

    vars(caches).update(activity=ActivityStore(), is_loaded=False, percent_loaded=42)
    for path in PAGES:
        assert visitor.get(path).status_code == 503 and "42%" in visitor.get(path).text


@pytest.mark.parametrize(
    ("section", "said"),
    [
        ({"oidc": {"issuer": "https://login.example"}}, "needs both issuer and clientId"),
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
