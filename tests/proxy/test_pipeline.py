"""What holds for every source and every route, because it lives in one place."""

import click
import pytest
from flask import url_for

from app import create_app, services
from app.audit import Action
from app.auth import Forbidden
from app.publish.rules import Rule
from app.quarantine.backlog import QuarantineEntry
from app.quarantine.format import Place, read_value
from app.quarantine.replay import Replay
from tests.ops.operator import heart_rate
from tests.proxy.caller import entry_codes, pulse_bytes, v3_record
from tests.support.samples import record_set
from tests.support.site import BINARY, key, pulse
from workers.topics.reader import KafkaRecord


class NoSecondSource(Rule):
    def check_key(self, submission, key):
        if key.fields["sourceId"] == "s-2":
            raise Forbidden("Not this source")


@pytest.mark.parametrize(("source", "is_taken"), [("s-1", True), ("s-2", False)])
def test_a_new_rule_is_obeyed_by_all_five_sources(
    site, kafka, topic, make_caller, settings_with, monkeypatch, source, is_taken
):
    sent_key = key(source=source)
    kafka.create_quarantine()
    make_caller().post(topic, topic.batch(pulse("noon"), key=sent_key))
    (message,) = kafka.read("_sluicegate_quarantine")
    stored = KafkaRecord(message.partition(), message.offset(), message.key(), message.value())
    held = QuarantineEntry(stored, Place(stored.key), read_value(stored.key, stored.value))
    site.registry.register(f"{topic.name}-value", heart_rate(time="string"))
    build_rules = services.build_rules
    monkeypatch.setattr(services, "build_rules", lambda *a: [*build_rules(*a), NoSecondSource()])
    caller, settings = make_caller(), settings_with()
    batch = topic.batch(pulse(), key=sent_key)
    pipeline, action = services.build_pipeline(settings, kafka), Action("", "", "", None)

    (replayed,) = Replay(pipeline, {}, action, drop_ignored=False).rehearse([held])
    statuses = [
        caller.post(topic, batch).status_code,
        caller.post(topic, batch, path="/validate").status_code,
        caller.post(topic, record_set([pulse_bytes()], source=source), BINARY).status_code,
    ]
    codes = entry_codes(caller.stream(topic, v3_record(key={"data": sent_key})))

    assert replayed.why_left == (None if is_taken else "Not this source")
    assert (statuses, codes) == (([200] * 3, [200]) if is_taken else ([403] * 3, [40301]))
    assert len(topic.messages()) == (3 if is_taken else 0)


def test_a_route_that_is_added_later_needs_a_token(site, app):
    app.get("/kafka/later")(lambda: {"seen": True})
    client = app.test_client()

    assert client.get("/kafka/later").status_code == 401
    assert client.get("/kafka/later", headers=site.headers()).json == {"seen": True}


def test_only_the_heartbeat_and_the_probes_are_public(app, topic):
    client = app.test_client()
    values = {"topic": topic.name, "partition": 0, "cluster": "c"}
    public = set()
    for rule in app.url_map.iter_rules():
        with app.test_request_context():
            path = url_for(rule.endpoint, **{name: values[name] for name in rule.arguments})
        for method in rule.methods - {"OPTIONS"}:
            if client.open(path, method=method).status_code != 401:
                public.add(path)

    assert public == {"/kafka/", "/kafka/health", "/kafka/health/live", "/kafka/health/ready"}


def test_the_application_is_the_same_whoever_creates_it(site, settings_with, tmp_path, monkeypatch):
    settings_with()
    monkeypatch.setenv("GATEWAY_CONFIG", str(tmp_path / "gateway.yml"))

    with click.Context(click.Command("other"), info_name="other"):
        app = create_app()

    assert app.test_client().get("/kafka/").json == {}
    assert {"check", "token-refresh"} <= app.cli.commands.keys()


def test_without_valid_settings_commands_remain_and_requests_fail(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("GATEWAY_CONFIG", str(tmp_path / "absent.yml"))
    app = create_app()

    assert "token-refresh" in app.cli.commands
    assert app.test_client().post("/kafka/topics/any").status_code == 503
    assert "absent.yml cannot be read" in caplog.text


def test_an_observer_that_fails_does_not_cost_a_stored_batch_its_200(
    topic, make_caller, monkeypatch
):
    monkeypatch.setattr("app.proxy.count_outcome", lambda _: 1 / 0)

    assert make_caller().post(topic, topic.batch(pulse())).status_code == 200
