import json

import pytest

from app import create_app
from app.demo.issuer import Issuer
from app.pool import own_pool, pool_config
from tests.ops.operator import for_everybody
from tests.support.kafka_mock import FaultyBroker
from tests.support.site import Site, key, pulse
from workers.telemetry.log import REQUEST_LOGGER, flush_logs


def logged(capfd):
    flush_logs()
    return capfd.readouterr()


@pytest.fixture
def post(site, topic, make_client, capfd):
    """Returns the reply and its log line, which must be the only one."""

    def post(body, *, to=topic.name, headers=None, sections=None, **claims):
        headers = site.headers(**claims) | (headers or {})
        client = make_client(**sections or {})
        logged(capfd)
        reply = client.post(f"/kafka/topics/{to}", data=json.dumps(body), headers=headers)
        out, err = logged(capfd)
        assert out.removesuffix("\n").isprintable() and len(out.encode()) <= 4096
        assert headers["Authorization"].rpartition(".")[2] not in out + err
        assert "private" not in out + err
        return reply, json.loads(out)

    return post


def test_a_post_is_one_line_with_the_id_of_its_reply(post, topic):
    reply, line = post(topic.batch(pulse(), pulse()), headers={"User-Agent": "app/1"}, jti="j-1")

    assert line.pop("time").endswith("Z") and line.pop("ms") >= line.pop("kafka_ms", 0)
    first = reply.json["offsets"][0]
    assert line == {
        "request_id": reply.headers["X-Request-Id"],
        "method": "POST",
        "route": "publish",
        "status": 200,
        "topic": topic.name,
        "project": "radar",
        "user": "u-1",
        "source": "s-1",
        "client_id": "demo",
        "token_id": "j-1",
        "user_agent": "app/1",
        "records": 2,
        "offsets": [[first["partition"], 0, 1, 2]],
    }


def test_a_programs_own_handler_gets_the_line_too(post, topic, caplog, monkeypatch):
    post(topic.batch(pulse()))
    monkeypatch.setattr(REQUEST_LOGGER, "handlers", [*REQUEST_LOGGER.handlers, caplog.handler])
    caplog.clear()

    _, line = post(topic.batch(pulse()))

    assert line in [json.loads(r.getMessage()) for r in caplog.records if r.name == "app.requests"]


def test_a_programs_own_filter_is_applied(post, topic, monkeypatch):
    def hide_user(record):
        record.msg = record.msg.replace("u-1", "hidden")
        return True

    monkeypatch.setattr(REQUEST_LOGGER, "filters", [hide_user])
    monkeypatch.setattr(REQUEST_LOGGER, "handlers", REQUEST_LOGGER.handlers[:1])

    assert post(topic.batch(pulse()))[1]["user"] == "hidden"


def test_a_refusal_names_the_owner_of_the_bad_record_the_check_and_the_path(post, topic):
    batch = topic.batch(pulse(), pulse("private"), pulse())
    batch["records"][1]["key"] = key(source="s-2")

    _, line = post(batch, roles=["radar:ROLE_PROJECT_ADMIN"])

    assert (line["status"], line["check"]) == (422, "invalid_record")
    assert (line["project"], line["user"], line["source"]) == ("radar", "u-1", "s-2")
    assert line["path"] == "records[1].value.time"


def test_a_forbidden_key_is_logged_beside_who_sent_it(post, topic):
    _, line = post(topic.batch(pulse(), key=key("u-2")))

    assert (line["check"], line["user"], line["sender"]) == ("forbidden", "u-2", "u-1")


def test_a_refusal_before_the_body_names_the_tokens_user(post, topic):
    _, line = post(topic.batch(pulse()), to="absent")

    assert (line["check"], line["topic"], line["user"]) == ("unknown_topic", "absent", "u-1")


def test_an_expired_token_is_logged_as_such(post, topic):
    _, line = post(topic.batch(pulse()), exp=1)

    assert (line["check"], line["message"]) == ("token_rejected", "The token has expired")


def test_quarantined_records_are_counted_without_their_values(post, site, topic):
    sections = {"quarantine": for_everybody(site.broker)}

    _, line = post(topic.batch(pulse(), pulse("private")), sections=sections)

    assert (line["status"], line["records"], line["quarantined"]) == (200, 2, 1)


@pytest.mark.parametrize(("given", "kept"), [("a-1.b_2", True), ('a"b', False), ("a" * 65, False)])
def test_a_proxys_request_id_is_kept_if_it_is_plain(post, topic, given, kept):
    reply, line = post(topic.batch(pulse()), headers={"X-Request-Id": given})

    assert line["request_id"] == reply.headers["X-Request-Id"]
    assert (line["request_id"] == given) == kept


def test_a_clients_text_stays_text(post, topic):
    user = 'zoë"}\n{\x1b[2J\x9b\u2028\u202e\x7f'

    _, line = post(topic.batch(pulse(), key=key(user)))

    assert line["user"] == user


def test_the_longest_line_still_reaches_a_pipe_whole(post, topic):
    noise = "\x01" * 500
    batch = topic.batch(pulse(**{noise: 1}), key=key(noise, noise, noise))
    claims = {"sub": noise + "2", "client_id": noise, "jti": noise, "roles": None}

    _, line = post(batch, headers={"User-Agent": noise}, authorities=["ROLE_SYS_ADMIN"], **claims)

    assert line["check"] == "invalid_record" and line["path"].startswith("records[0].value")
    assert {line[name][0] for name in ("user", "client_id", "user_agent")} == {"\x01"}


def test_the_offsets_of_many_partitions_stay_within_the_line(site, tmp_path, capfd):
    with FaultyBroker() as broker:
        topic = Site(broker, site.registry, site.issuer).topic(partitions=300)
        batch = topic.batch(pulse())
        batch["records"] = [batch["records"][0] | {"partition": at % 300} for at in range(600)]
        settings = Site(broker, site.registry, site.issuer).settings(tmp_path)
        with own_pool(pool_config(settings)) as kafka:
            client = create_app(settings, kafka).test_client()
            client.post(f"/kafka/topics/{topic.name}", json=batch, headers=site.headers())

    out = logged(capfd).out
    line = json.loads(out)
    assert len(out) <= 4096
    assert line["offsets"][:2] == [[0, 0, 1, 2], [1, 0, 1, 2]]
    assert len(line["offsets"]) + line["more_partitions"] == 300


def test_a_streams_line_comes_at_its_end_and_counts_refusals(site, topic, make_client, capfd):
    values = (pulse(), pulse("private"), pulse("private"))
    body = "".join(json.dumps({"key": {"data": key()}, "value": {"data": v}}) for v in values)
    url, headers = f"/kafka/v3/clusters/c/topics/{topic.name}/records", site.headers()

    with make_client().post(url, data=body, headers=headers) as reply:
        assert len(reply.text.splitlines()) == 3

    out = logged(capfd).out
    line = json.loads(out)
    assert (line["records"], line["refused"], line["check"]) == (3, 2, "invalid_record")
    assert [numbers[1:] for numbers in line["offsets"]] == [[0, 0, 1]]
    assert "private" not in out


@pytest.mark.parametrize(("genuine", "user"), [(True, "u-7"), (False, None)])
def test_an_expired_token_names_its_user_only_if_it_is_genuine(
    site, make_client, capfd, genuine, user
):
    client = make_client()
    assert client.get("/kafka/topics", headers=site.headers()).status_code == 200
    token = (site.issuer if genuine else Issuer()).token(sub="u-7", exp=1)
    reply = client.get("/kafka/topics", headers={"Authorization": f"Bearer {token}"})

    line = json.loads(logged(capfd).out.splitlines()[-1])
    assert (line["status"], line.get("user")) == (401, user)
    assert "u-7" not in reply.text
