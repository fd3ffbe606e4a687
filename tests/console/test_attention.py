"""Who needs a call. Posts go through the routes, and `status` or the console gives the answer."""

import csv
import io
import re
import time

import pytest

from app.blocks.format import Block, block_key, block_value
from app.terminal import utc_text
from tests.console.study import DAY, HOUR
from tests.console.support import pick
from tests.proxy.caller import CLIENT
from tests.support.site import key, pulse

UNKNOWN_SCHEMA = {"value_schema_id": 9999}


def squares(page):
    return re.findall(r'<i class="([^"]*)" title="([^"]*)"', page)


def block(study, kind, id_, **more):
    study.block(block_key(kind, id_), block_value(Block(kind, id_, "Because", **more)))


def test_a_dead_wearable_is_found_beside_a_live_phone_by_every_output(study):
    study.daily("ana")
    study.daily("ana", "pulse", range(9, 20), source="watch")
    study.daily("ben")
    visitor = study.visitor()

    expected = [("phone-ana", "sending", []), ("watch-ana", "silent", ["stopped"])]
    for rows in (
        study.rows("--user", "ana"),
        study.rows("--silent", "24h"),
        study.rows("--attention"),
        visitor.get("/api/status?state=silent").json["rows"],
    ):
        assert pick(rows, "source", "state", "attention") == expected
    assert re.search(
        r"silent +radar +ana +watch-ana", study.operator().run("status", "--user", "ana").stdout
    )
    page = visitor.get("/project?project=radar").text
    assert "watch-ana" in page and "Last measured 9 days ago" in page and "user=ben" not in page
    assert (
        "Stopped: watch-ana: pulse: Last measured 9"
        in visitor.get("/project.csv?project=radar").text
    )


def test_a_live_connector_does_not_hide_a_dead_phone(study):
    study.daily("ana", days=range(4, 12))
    study.daily("ana", "connect_fitbit_steps", source="fitbit", **CLIENT)

    assert study.reasons() == {"ana": {"stopped"}}


@pytest.mark.parametrize(
    ("days", "options", "is_stopped"),
    [
        ([1.9, 2.9, 3.9], [], False),
        ([2.1, 3.1, 4.1], [], True),
        ([2.1, 3.1, 4.1], ["--silent", "3d"], False),
        ([13, 20, 27], [], False),
        ([15, 22, 29], [], True),
        ([5, 6, 7, 45], [], True),
        ([20, 27], [], False),
    ],
    ids=str,
)
def test_a_stream_is_given_twice_its_longest_gap(study, days, options, is_stopped):
    study.daily("ana", days=days)

    assert study.reasons(*options) == ({"ana": {"stopped"}} if is_stopped else {})


def test_a_stream_with_no_rhythm_takes_that_of_its_topic(study):
    study.daily("ana")
    study.daily("ana", "weekly", [1, 8, 15])
    study.daily("lost on day 2", days=[5])
    study.daily("answered once", "weekly", [5])

    assert study.reasons() == {"lost on day 2": {"stopped"}}


def test_the_first_entry_of_expect_that_matches_sets_the_time(study):
    for topic in ("steps", "pulse", "daily"):
        study.daily("ana", topic, [0.5] if topic == "steps" else range(5, 10))
    study.console["expect"] = [
        {"project": "other", "within": "never"},
        {"project": "radar", "topic": "steps", "within": "6h"},
        {"topic": "pu*", "within": "Never"},
        {"within": "6d"},
    ]

    assert [row["topic"] for row in study.rows() if row["attention"]] == ["steps"]


def test_a_replaced_phone_is_no_reason(study):
    study.portal.enrol("ana", "phone-ana", "phone-new-ana", "phone-never-used")
    study.daily("ana", days=range(6, 12))
    study.daily("ana", days=range(6), source="phone-new")

    assert pick(study.rows(), "source", "state", "attention") == [
        ("phone-ana", "idle", []),
        ("phone-new-ana", "sending", []),
    ]


def test_a_backlog_fills_the_days_on_which_it_was_measured(study):
    study.daily("ana", days=range(7, 12))
    assert study.reasons() == {"ana": {"stopped"}}

    study.post("ana", times=[study.now - day * DAY - 60 for day in range(7)])

    assert study.reasons() == {}
    visitor = study.visitor()
    drawn = squares(visitor.get("/project?project=radar&show=all").text)
    assert [style for style, _ in drawn if style not in ("before", "")] == ["l4"] * 12
    days = csv.DictReader(io.StringIO(visitor.get("/days.csv?project=radar&days=14").text))
    assert sorted(row["records"] for row in days) == ["0"] * 2 + ["1"] * 12


def test_coverage_is_against_each_streams_usual_amount_and_can_be_narrowed(study):
    noon = (study.now // DAY - 0.5) * DAY
    for day in range(8):
        study.post("ana", times=[noon - day * DAY] * (1000 if day != 3 else 100))
        if day > 1:
            study.post("ana", "pulse", times=[noon - day * DAY], source="watch")
    visitor = study.visitor()

    def last_days(query):
        return squares(visitor.get(f"/project?project=radar&show=all{query}").text)[-6:-1]

    assert [style for style, _ in last_days("")] == ["l4", "l2", "l4", "l2", "l2"]
    assert last_days("")[-1][1].endswith("1,000 records, 50% of the usual, none of pulse")
    assert [style for style, _ in last_days("&topic=steps")] == ["l4", "l1", "l4", "l4", "l4"]
    assert [style for style, _ in last_days("&topic=pulse")] == ["l4", "l4", "l4", "", ""]


@pytest.mark.parametrize(("time_", "date"), [(0.0, "1970-01-01"), (2.05e9, "2034-12-17")])
def test_a_wrong_clock_makes_no_day_and_is_over_when_it_is_set(study, time_, date):
    study.daily("ana", days=range(14), times=[time_])

    assert pick(study.rows(), "attention", "state", "measured_days") == [
        (["wrong_clock"], "faulty", {})
    ]
    page = study.visitor().get("/project?project=radar").text
    assert f"dated {date}" in page and {style for style, _ in squares(page)} == {"before"}
    study.post("ana")
    assert study.reasons() == {}


def test_the_roster_tells_a_reset_clock_from_a_backlog_or_a_time_zone(study):
    times = {"reset": -400 * DAY, "backlog": -30 * DAY, "east": 14 * HOUR, "fast": 2 * DAY}
    for user, offset_s in times.items():
        study.post(user, times=[study.now + offset_s])
    assert study.reasons() == {"fast": {"wrong_clock"}}

    for user in times:
        study.portal.enrol(user, days_ago=1)
    assert study.reasons() == {"fast": {"wrong_clock"}, "reset": {"wrong_clock"}}


def test_quarantined_records_are_a_reason_and_are_never_drawn_as_data(study):
    study.daily("ana", days=range(5, 10))
    study.daily("ana", days=range(5), times=["private"])

    assert pick(study.rows(), "attention", "state", "quarantined") == [
        (["quarantined"], "faulty", 5)
    ]
    page = study.visitor().get("/participant?project=radar&user=ana").text
    assert [style for style, _ in squares(page) if style not in ("before", "")] == ["l4"] * 5 + [
        "held"
    ] * 5
    assert "private" not in page and "has not happened since" not in page


def test_a_refused_watch_is_named_although_the_phone_posts_to_the_same_topic(study):
    assert study.post("ana", ago_s=60, source="watch", sources=["phone-ana"]) == 403
    study.post("ana", ago_s=30)

    assert pick(study.rows("--stuck"), "source", "attention") == [("watch-ana", ["refused"])]
    study.post("ana", source="watch")
    assert study.reasons() == {}


@pytest.mark.parametrize("fault", [{"body": UNKNOWN_SCHEMA}, {"body": {"records": 1}}], ids=str)
@pytest.mark.parametrize(
    ("posts", "is_refused"),
    [
        ("RSRS", True),
        ("SRSSRSS", True),
        ("RSRRS", True),
        ("RS", False),
        ("RRRS", False),
        ("RSRSSSSSS", False),
    ],
)
def test_one_answer_that_is_refused_again_and_again_among_others(study, fault, posts, is_refused):
    # Totals are kept by day, so a relapse across midnight is noticed only when it happens again.
    today_s = study.now % DAY
    end_s = today_s if today_s <= len(posts) * HOUR else 0
    for at, post in enumerate(posts):
        status = study.post(
            "ana", ago_s=end_s + (len(posts) - at) * HOUR, **fault if post == "R" else {}
        )
        assert (status == 200) == (post == "S")

    assert study.reasons() == ({"ana": {"refused"}} if is_refused else {})


def test_a_token_that_expires_each_day_is_no_reason_once_it_is_renewed(study):
    for day in range(5, -1, -1):
        assert study.post("ana", ago_s=day * DAY + 61, exp=1) == 401
        study.daily("ana", days=[day])

    assert study.reasons() == {}


def test_a_wrong_topic_is_a_reason_only_while_the_phone_posts_to_it(study):
    for minutes in range(30, 20, -1):
        assert study.post("ana", "misspelt", minutes * 60 + 1) == 404
        study.post("ana", ago_s=minutes * 60)
    assert study.reasons() == {"ana": {"refused"}}

    study.post("ana", ago_s=18 * 60)
    assert study.reasons() == {}


@pytest.mark.parametrize("name", [("user", "ana"), ("project", "radar"), ("source", "phone-ana")])
def test_nobody_is_chased_during_a_block_or_for_its_refusals_afterwards(study, name):
    study.daily("ana", days=[1, 2, 3])
    block(study, *name)
    assert study.post("ana") == 403
    assert study.reasons() == {}

    study.block(block_key(*name), None)
    assert study.reasons() == {}


def test_somebody_who_is_blocked_gets_no_advice_but_the_owner_of_a_stolen_phone_does(study):
    for user in ("ana", "ben"):
        study.daily(user, days=[5, 6, 7])
    block(study, "user", "ana")
    block(study, "user", "ben", issued_before_epoch_s=int(time.time()) + 60)
    assert study.post("ben") == 403

    assert study.reasons() == {"ben": {"refused"}}
    page = study.visitor().get("/participant?project=radar&user=ana").text
    assert "Do not chase" in page and "What to do" not in page


@pytest.mark.parametrize("fault", ["blocked", "invalid"])
def test_only_the_owner_at_fault_in_a_connectors_batch_is_named(study, fault):
    values = {
        "ana": study.now,
        "ben": "soon" if fault == "invalid" else study.now,
        "cem": study.now,
    }
    if fault == "blocked":
        block(study, "user", "ben")
    records = [{"key": key(user), "value": pulse(time_)} for user, time_ in values.items()]

    assert study.post("connector", records=records, **CLIENT) in (403, 422)

    state = "left" if fault == "blocked" else "stuck"
    assert pick(study.rows(), "user", "refusals", "state") == [("ben", 1, state)]


def test_an_inactive_participants_refusals_are_shown_in_their_project(study):
    study.daily("ana", days=[3])

    assert study.post("ana", roles=["radar:ROLE_INACTIVE_PARTICIPANT"]) == 403

    assert pick(study.rows("--stuck"), "project", "user") == [("radar", "ana")]


@pytest.mark.parametrize("role", ["radar:ROLE_PROJECT_ANALYST", "main:ROLE_ORGANIZATION_ADMIN"])
def test_a_member_of_staff_who_posts_is_no_participant(study, role):
    assert study.post("rita", roles=[role]) == 403

    assert pick(study.rows(), "user", "source") == [(None, "rita")] and study.reasons() == {}


@pytest.mark.parametrize("cut_off", ["console", "gateway"])
def test_an_outage_makes_nobody_worse_and_every_output_says_so(study, cut_off):
    study.daily("healthy", days=range(3, 9))
    study.daily("stopped before", days=range(6, 9))
    study.publish(is_alive=cut_off == "console")
    caches = study.caches()
    if cut_off == "console":
        caches.activity.current_at_epoch_s -= 3 * DAY
    visitor, said = study.visitor(caches), f"{cut_off} has"

    reply = visitor.get("/api/status").json
    assert pick(reply["rows"], "user", "state") == [
        ("healthy", "sending"),
        ("stopped before", "silent"),
    ]
    assert said in reply["warnings"][0] and reply["rows"][0]["warnings"] == reply["warnings"]
    assert reply["rows"][0]["as_of"][:13] <= utc_text(time.time() - 3 * DAY)[:13]
    for path in ("project", "problems", "participant", "project.csv", "days.csv"):
        assert said in visitor.get(f"/{path}?project=radar&user=healthy").text
    if cut_off == "gateway":
        operator = study.operator()
        assert (
            said in operator.run("status").stderr
            and said in operator.run("status", "--json").stdout
        )
        assert said in operator.run("digest", "--dry-run").stdout


def test_a_bad_release_heads_the_causes(study):
    for number in range(5):
        study.post(f"u{number}", times=[study.now] * number + ["private"])
    study.post("ana", body=UNKNOWN_SCHEMA)
    study.post("ben", ago_s=9, exp=1)
    study.post("ben")

    page = study.visitor().get("/problems?project=radar").text

    assert re.findall("<h2>(.*)</h2>", page) == [
        "Records in quarantine: 5 participants",
        "Unknown data format: 1 participant",
        "Login no longer valid: over",
    ]
    assert "<code>value.time: expected" in page and "private" not in page
