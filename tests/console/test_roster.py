"""The roster, from a stand-in for ManagementPortal."""

import pytest

from tests.console.support import pick
from tests.ops.operator import Operator
from tests.support.portal import PERSONAL


def test_who_has_never_sent_is_listed_with_the_device(study, portal):
    portal.enrol("unpaired", days_ago=3)
    portal.enrol("lost long ago", "phone-1", days_ago=200)
    portal.enrol("no watch", "phone-no watch", "watch-2")
    portal.enrol("starts next week", days_ago=-7)
    study.daily("no watch")

    assert pick(
        [row for row in study.rows() if row["attention"]], "user", "source", "attention"
    ) == [
        ("lost long ago", "phone-1", ["never_sent"]),
        ("no watch", "watch-2", ["never_sent"]),
        ("unpaired", None, ["never_sent"]),
    ]
    page = study.visitor().get("/project?project=radar").text
    assert "Empatica E4" in page and "in the 90 days that are kept" in page


def test_nobody_who_has_left_is_chased(study, portal):
    portal.enrol("stays", "phone-stays")
    portal.enrol("moved", "phone-moved", "watch-1", moved=True)
    for status in ("DISCONTINUED", "DEACTIVATED", "INVALID"):
        portal.enrol(status, status=status)
    portal.add_project("over", status="ENDED")
    portal.enrol("never began", project="over")
    for user in ("stays", "moved", "DISCONTINUED", "deleted"):
        study.daily(user, days=range(5, 10))
        assert study.post(user, "pulse", exp=1) == 401

    assert study.reasons() == {"stays": {"refused", "stopped"}}
    assert {row["state"] for row in study.rows() if row["user"] != "stays"} == {"left"}
    page = study.visitor().get("/project?project=radar&show=left").text
    assert all(why in page for why in ("Discontinued", "Moved to", "Not in ManagementPortal"))


def test_devices_that_bypass_the_gateway_can_be_set_to_never(study, portal):
    portal.enrol("ana", "fitbit-1", "garmin-1", "watch-1")
    portal.enrol("ben", "fitbit-2")
    study.console["expect"] = [
        {"topic": "connect_fitbit_*", "within": "never"},
        {"device": "garmin\u00a0*", "within": "never"},
    ]

    assert [row["source"] for row in study.rows("--attention")] == ["watch-1"]


def test_every_page_of_projects_and_subjects_is_read_once(study, portal):
    for number in range(205):
        portal.add_project(f"project {number}")
    users = [f"u{number:03}" for number in range(450)]
    for user in users:
        portal.enrol(user, project="project 204")

    assert [row["user"] for row in study.rows()] == users


def test_no_personal_detail_is_kept_or_shown(study, portal):
    portal.enrol("ana", "phone-1")
    caches = study.caches()
    page = study.visitor(caches).get("/participant?project=radar&user=ana").text

    (stored,) = study.site.broker.read("_sluicegate_roster")
    assert b"phone-1" in stored.value() and "ANDROID PHONE" in page
    assert PERSONAL not in f"{stored.value()} {caches.roster} {page}"


@pytest.mark.parametrize("failing", ["/oauth/token", "/api/projects", "last.id"])
def test_while_the_portal_fails_the_last_whole_roster_is_used_and_that_is_said(
    study, portal, failing
):
    portal.enrol("left", status="DISCONTINUED")
    portal.enrol("unpaired")
    study.daily("left", days=range(5, 10))
    assert study.reasons() == study.reasons() == {"unpaired": {"never_sent"}}
    assert len(study.site.broker.read("_sluicegate_roster")) == 1
    portal.failing = failing
    assert study.post("enrolled since", ago_s=-30, exp=1) == 401

    assert study.reasons() == {"unpaired": {"never_sent"}, "enrolled since": {"refused"}}
    result = study.operator().run("status")
    assert "so the roster of 20" in result.stderr and "answered 500" in result.stderr
    assert "so the roster of 20" in study.visitor().get("/project?project=radar").text


def test_with_no_roster_at_all_the_rest_works_and_says_what_is_unknown(study, portal):
    portal.enrol("ana")
    study.daily("ana", days=range(5, 10))
    portal.failing = "/"

    (row,) = study.rows()

    assert row["attention"] == ["stopped"] and "no earlier roster" in row["warnings"][0]


def test_an_erased_participant_leaves_the_stored_roster_and_the_list(study, portal, monkeypatch):
    monkeypatch.setattr("app.erase.SETTLE_S", 0)
    portal.enrol("erased-user", "phone-erased")
    portal.enrol("ben")
    assert study.reasons().keys() == {"erased-user", "ben"}

    result = study.operator().run("erase", "--user", "erased-user", "--yes")

    assert result.exit_code == 0 and "roster erased: 1" in result.stdout
    portal.enrol("cem")
    assert [row["user"] for row in study.rows()] == ["ben", "cem"]
    _, *later = study.site.broker.read("_sluicegate_roster")
    assert len(later) == 2 and not any(b"erased" in record.value() for record in later)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({}, "ok       roster: projects: 1, participants: 1"),
        ({"client_secret": "another"}, "the issuer answered 401"),
        ({"scopes": ["PROJECT.READ", "SOURCETYPE.READ"]}, "403; the client needs the scopes"),
        ({"audience": "res_gateway"}, "401; the client needs the resource res_ManagementPortal"),
    ],
    ids=str,
)
def test_check_tries_the_portal(study, portal, fault, said):
    portal.enrol("ana")
    operator = study.operator()
    vars(portal).update(fault)

    output = operator.check().stdout

    assert said in output and ("problem  roster" in output) == bool(fault)


def test_check_finds_an_issuer_that_is_no_openid_provider(own_site, tmp_path):
    oidc = {"issuer": f"{own_site.issuer.url}/portal", "clientId": "console"}

    result = Operator(tmp_path, own_site.gateway_file(console={"oidc": oidc})).check()

    assert result.returncode == 1 and "For ManagementPortal, use console.portal" in result.stdout
