"""`sluicegate status`, and the counts of a running gateway on their way to it."""

import signal

import pytest
import requests

from app.console.explanations import EXPLANATIONS, explain
from app.errors import Reason
from tests.console.support import event, pick, status_rows
from tests.ops.operator import Operator
from tests.support.daemon import unused_port
from tests.support.gateway import Gateway, wait_for
from tests.support.site import key, pulse


@pytest.fixture
def activity(record):
    record(
        event("ana", 1, records=1200),
        event("ben", 50, records=7),
        event("cem", 1, records=3),
        event("cem", 1, check="invalid_record", topic="pulse", path="records[0].value.time"),
        event("dia", 1, records=4, project="other"),
        event("eve", 1, check="forbidden", rehearsal=True),
    )


def test_the_table_puts_each_projects_calls_first_and_says_why(operator, activity):
    real, rehearsal = operator.run("status").stdout.split("Rehearsal: nothing below was stored.")

    rows = [line.split() for line in real.splitlines()[1:5]]
    assert [(row[0], row[2]) for row in rows] == [
        ("sending", "dia"),
        ("stuck", "cem"),
        ("sending", "ana"),
        ("silent", "ben"),
    ]
    assert "Refused: s-1: pulse: Data does not fit its format" in real and "1,200" in real
    assert explain("invalid_record").cause[:40] in real
    assert "invalid_record at records[0].value.time" in operator.run("status", "--stuck").stdout
    assert "eve" in rehearsal and "eve" not in real.split()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--project", "other"], [("dia", "steps")]),
        (["--user", "cem"], [("cem", "pulse"), ("cem", "steps")]),
        (["--stuck"], [("cem", "pulse")]),
        (["--silent", "24h"], [("ben", "steps")]),
        (["--silent", "3 D"], []),
        (["--silent", "2d", "--stuck"], [("ben", "steps"), ("cem", "pulse")]),
        (["--attention"], [("cem", "pulse"), ("cem", "steps")]),
        (["--rehearsal"], [("eve", "steps")]),
    ],
    ids=str,
)
def test_options_choose_the_lines(operator, activity, options, expected):
    assert pick(status_rows(operator, *options), "user", "topic") == expected
    table = operator.run("status", *options).stdout
    assert all(user in table for user, _ in expected) and "ana" not in table.split()


def test_an_id_cannot_steer_the_terminal(operator, record):
    record(event("a\x1b[2J\nb", records=1))

    assert r"a\u001b[2J\nb" in operator.run("status").stdout
    assert status_rows(operator)[0]["user"] == "a\x1b[2J\nb"


def test_no_activity_and_bad_input_are_said_plainly(operator, own_site, tmp_path):
    assert operator.run("status").stdout == "No activity has been recorded in the last 90 days.\n"
    assert "such as 24h" in operator.run("status", "--silent", "24").stderr
    nowhere = {
        "producer": {"bootstrap.servers": f"127.0.0.1:{unused_port()}"},
        "admin": {"default.api.timeout.ms": 300},
    }
    result = Operator(tmp_path, own_site.gateway_file(kafka=nowhere)).run("status")
    assert result.exit_code == 1 and "_sluicegate_activity cannot be read" in result.stderr


def test_every_check_has_a_cause_and_a_cure():
    # A request with a wrong path or method names no topic, and so is nobody's activity.
    assert set(Reason) - EXPLANATIONS.keys() == {Reason.NOT_FOUND, Reason.METHOD_NOT_ALLOWED}
    assert all(all(explain(check)) for check in [*EXPLANATIONS, "of_a_later_version"])


def test_ctrl_c_loses_no_counts(own_site, operator, tmp_path):
    topic = own_site.topic()
    with Gateway(tmp_path, own_site.gateway_file()) as gateway:
        url = f"{gateway.url}/topics/{topic.name}"
        requests.post(url, json=topic.batch(pulse()), headers=own_site.headers(), timeout=30)

    assert pick(status_rows(operator), "user", "records") == [("u-1", 1)]


def test_a_gateway_writes_by_itself_forgets_the_erased_and_writes_on_shutdown(
    own_site, operator, tmp_path
):
    topic = own_site.topic()

    def post(user, count):
        body = topic.batch(*[pulse()] * count, key=key(user))
        url, headers = f"{gateway.url}/topics/{topic.name}", own_site.headers(sub=user)
        assert requests.post(url, json=body, headers=headers, timeout=30).status_code == 200

    def counts():
        return pick(status_rows(operator), "user", "records")

    with Gateway(tmp_path, own_site.gateway_file()) as gateway:
        for user in ("ana", "ben") * 4:
            post(user, 5)
        wait_for(lambda: counts() == [("ana", 20), ("ben", 20)], "the first write")
        for options, rows in ((["--issuer", "https://other"], 0), ([], 1)):
            asked = operator.run("erase", "--user", "ana", *options, input="n\n")
            assert f"activity rows: {rows}." in asked.output
        # This count is still in the gateway when the erasure begins.
        post("ana", 5)
        assert "Activity rows erased: 1." in operator.run("erase", "--user", "ana", "--yes").stdout
        assert counts() == [("ben", 20)]
        post("ana", 1)
        post("ben", 1)
        gateway.master.send_signal(signal.SIGTERM)
        assert gateway.master.wait(60) == 0

    assert counts() == [("ana", 1), ("ben", 21)]
