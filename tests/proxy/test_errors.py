import json

import pytest

from tests.proxy.caller import record_schema, refusal
from tests.support.site import key, pulse

MALFORMED = (400, "malformed_json", 400)
BAD_ENVELOPE = (422, "invalid_content", 422)
BAD_VALUE = (422, "invalid_content", 42203)
NO_SCHEMA = (422, "schema_not_found", 42205)

TEXTS = {
    "empty": lambda text: "",
    "blank": lambda text: " \r\n",
    "cut short": lambda text: text[:-2],
    "a second batch": lambda text: f"{text}\n{text}",
    "text after the batch": lambda text: f"{text};",
    "a trailing comma": lambda text: text[:-1] + ",}",
    "single quotes": lambda text: text.replace('"', "'"),
    "bare NaN": lambda text: text.replace("60.0", "NaN"),
    "bare Infinity": lambda text: text.replace("60.0", "-Infinity"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Latin-1": lambda text: text.replace("s-1", "é").encode("latin-1"),
}
MEMBERS = {
    "records is null": ({"records": None}, BAD_ENVELOPE),
    "records is an object": ({"records": {}}, BAD_ENVELOPE),
    "a record is a number": ({"records": [1]}, BAD_ENVELOPE),
    "no key schema": ({"key_schema_id": None}, (422, "invalid_content", 42201)),
    "no value schema": ({"value_schema_id": None}, (422, "invalid_content", 42202)),
    "an id in words": ({"value_schema_id": "two"}, (422, "invalid_content", 42202)),
    "an id with a fraction": ({"value_schema_id": 2.5}, BAD_ENVELOPE),
    "a schema as an object": ({"value_schema_id": None, "value_schema": {}}, BAD_ENVELOPE),
    "an unknown key id": ({"key_schema_id": 999_999}, NO_SCHEMA),
    "an unknown value id": ({"value_schema_id": 999_999}, NO_SCHEMA),
    "a negative id": ({"value_schema_id": -1}, NO_SCHEMA),
    "an id past any registry's": ({"value_schema_id": 1e30}, NO_SCHEMA),
    "a broken inline schema": ({"value_schema_id": None, "value_schema": "{"}, NO_SCHEMA),
    "a missing field": ({"records": [{"key": key(), "value": {"time": 1}}]}, BAD_VALUE),
    "a bad numeric string": ({"records": [{"key": key(), "value": pulse("1,5")}]}, BAD_VALUE),
    "a value that is no object": ({"records": [{"key": key(), "value": 1}]}, BAD_VALUE),
    "a key that is no object": ({"records": [{"key": "u-1", "value": pulse()}]}, BAD_VALUE),
}


@pytest.mark.parametrize("case", TEXTS)
def test_a_body_that_is_not_one_json_value_is_refused(caller, topic, case):
    body = TEXTS[case](json.dumps(topic.batch(pulse())))

    assert refusal(caller.post(topic, body)) == MALFORMED
    assert topic.messages() == []


@pytest.mark.parametrize("body", ["[]", "null", "{}", '"text"'])
def test_json_that_is_no_batch_is_refused(caller, topic, body):
    assert refusal(caller.post(topic, body)) == BAD_ENVELOPE


@pytest.mark.parametrize("second", [[], [{"key": key(), "value": pulse()}]])
def test_a_second_list_of_records_does_not_replace_the_first(caller, topic, second):
    body = json.dumps(topic.batch(pulse(), again=second)).replace('"again"', '"records"')

    assert refusal(caller.post(topic, body)) == BAD_ENVELOPE
    assert topic.messages() == []


@pytest.mark.parametrize("case", MEMBERS)
def test_each_fault_in_a_batch_has_its_code(caller, topic, case):
    members, expected = MEMBERS[case]

    assert refusal(caller.post(topic, topic.batch(pulse(), **members))) == expected
    assert topic.messages() == []


def test_one_bad_value_in_a_thousand_is_named_but_not_quoted(site, caller):
    topic = site.topic(record_schema(x="float"))
    values = [{"x": "private" if at == 731 else 0.5} for at in range(1000)]

    reply = caller.post(topic, topic.batch(*values))

    assert refusal(reply) == BAD_VALUE
    assert reply.json["message"].startswith("records[731].value.x: expected")
    assert "float" in reply.json["message"] and "private" not in reply.text
    assert topic.messages() == []


@pytest.mark.parametrize("authorization", [None, "", "Basic dTpw", "Bearer"])
def test_a_missing_token_gets_the_bare_challenge(caller, topic, authorization):
    reply = caller.post(topic, topic.batch(pulse()), headers={"Authorization": authorization})

    assert refusal(reply) == (401, "token_missing", 40101)
    assert reply.headers["WWW-Authenticate"] == 'Bearer realm="RADAR-base"'
    assert topic.messages() == []


@pytest.mark.parametrize(
    "claims", [{"exp": 1}, {"exp": None}, {"aud": "other"}, {"scope": None}, {"ati": "refresh"}]
)
def test_a_rejected_token_gets_a_reason_that_does_not_quote_it(site, caller, topic, claims):
    token = site.issuer.token(**claims)

    reply = caller.post(topic, topic.batch(pulse()), headers={"Authorization": f"Bearer {token}"})

    assert refusal(reply) == (401, "token_unverified", 40101)
    assert reply.headers["WWW-Authenticate"] == (
        'Bearer realm="RADAR-base", error="invalid_token", '
        f'error_description="{reply.json["message"]}"'
    )
    assert not any(part in reply.text for part in token.split("."))
    assert topic.messages() == []


def test_a_forbidden_key_gets_the_scope_in_its_challenge(caller, topic):
    reply = caller.post(topic, topic.batch(pulse(), key=key(user="private")))

    assert refusal(reply) == (403, "permission_mismatch", 40301)
    assert reply.headers["WWW-Authenticate"] == (
        'Bearer realm="RADAR-base", error="insufficient_scope", '
        f'error_description="{reply.json["message"]}", scope="MEASUREMENT.CREATE"'
    )
    assert "private" not in reply.text


def test_a_challenge_holds_only_what_a_header_can(make_caller):
    caller = make_caller(auth={"resourceName": 'ré"s\\'})

    reply = caller.get("/topics")

    description = reply.headers["WWW-Authenticate"].partition('error_description="')[2]
    assert description.endswith('"') and description.isascii()
    assert not {'"', "\\"} & set(description[:-1])


def test_the_token_then_the_scope_then_the_topic_are_checked_before_the_body(caller, topic):
    def status(name, **claims):
        return caller.request("POST", f"/topics/{name}", "{", **claims).status_code

    assert status("absent", scope=[], exp=1) == 401
    assert status("absent", scope=["SUBJECT.READ"]) == 403
    assert status("absent") == 404
    assert status(topic.name) == 400


def test_an_unforeseen_failure_is_a_500_that_tells_nothing(caller, kafka, topic, caplog):
    def fail(*_):
        raise ValueError("pri" + "vate")

    kafka.produce = fail

    reply = caller.post(topic, topic.batch(pulse()))

    assert refusal(reply) == (500, "unknown", 500)
    assert "ValueError" in caplog.text and "private" not in reply.text + caplog.text
