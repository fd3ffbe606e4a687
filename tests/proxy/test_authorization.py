"""Who may write which key, judged by what ends up in Kafka."""

import json

import pytest

from tests.proxy.caller import (
    CLIENT,
    PROJECT_ADMIN,
    STORED_KEY,
    SYSTEM_ADMIN,
    entry_codes,
    pulse_bytes,
    record_schema,
    refusal,
    v3_record,
)
from tests.support import radar
from tests.support.samples import record_set
from tests.support.site import BINARY, OBSERVATION_KEY, key, pulse

FORBIDDEN = (403, "permission_mismatch", 40301)
INVALID = (422, "invalid_content", 42203)
OWN = ("radar", "u-1", "s-1")
TWO_PROJECTS = {"roles": ["x:ROLE_PROJECT_ADMIN", "a:ROLE_PARTICIPANT", "b:ROLE_PARTICIPANT"]}


def role(name):
    return {"roles": [name], "authorities": []}


def send_each_way(caller, topic, claims, project, user, source):
    """The outcomes of one record as JSON, as a RecordSet and in a stream."""
    sent = key(user, source, project)
    binary = record_set([pulse_bytes()], project=project, user=user, source=source)
    stream = caller.stream(topic, v3_record(key={"data": sent}), **claims)
    return [
        caller.post(topic, topic.batch(pulse(), key=sent), **claims).json.get("error_code", 200),
        caller.post(topic, binary, BINARY, **claims).json.get("error_code", 200),
        *(entry_codes(stream) if stream.status_code == 200 else [stream.json["error_code"]]),
    ]


@pytest.mark.parametrize(
    ("claims", "owner"),
    [
        ({}, OWN),
        ({}, ("radar", "u-1", "s-2")),
        (TWO_PROJECTS, ("b", "u-1", "s-1")),
        (TWO_PROJECTS, ("x", "any", "any")),
        (CLIENT, ("any", "any", "any")),
        ({"grant_type": None, "user_name": None, "sub": "demo"}, ("any", "any", "any")),
        (SYSTEM_ADMIN, ("any", "any", "any")),
        ({"roles": [], "authorities": ["ROLE_SYS_ADMIN"]}, ("any", "any", "any")),
        (PROJECT_ADMIN, ("radar", "any", "any")),
        (role("radar:ROLE_PROJECT_OWNER"), ("radar", "any", "any")),
        (role("radar:project_affiliate"), ("radar", "any", "any")),
    ],
)
def test_a_key_that_the_token_covers_is_stored(caller, topic, claims, owner):
    assert send_each_way(caller, topic, claims, *owner) == [200] * 3
    assert topic.keys() == [dict(zip(STORED_KEY, owner, strict=True))] * 3


@pytest.mark.parametrize(
    ("claims", "owner"),
    [
        ({}, ("other", "u-1", "s-1")),
        ({}, ("RADAR", "u-1", "s-1")),
        ({}, ("radar", "u-2", "s-1")),
        ({}, ("radar", "", "s-1")),
        ({}, ("radar", "u-1", "s-3")),
        ({}, ("radar", "u-1", "")),
        ({"sources": None}, OWN),
        ({"sub": None}, OWN),
        (TWO_PROJECTS, ("a", "u-2", "s-1")),
        (PROJECT_ADMIN, ("other", "anna", "s-1")),
        ({"sub": "demo", "user_name": "demo"}, OWN),
        ({"scope": ["measurement.create"]}, OWN),
        (CLIENT | {"scope": ["SUBJECT.READ"]}, OWN),
        (SYSTEM_ADMIN | {"scope": ["SUBJECT.READ"]}, OWN),
        ({"roles": []}, OWN),
        (role("radar:ROLE_ORGANIZATION_ADMIN"), OWN),
        (role("radar:ROLE_PROJECT_ANALYST"), OWN),
        (role("radar:ROLE_INACTIVE_PARTICIPANT"), OWN),
    ],
)
def test_any_other_key_is_forbidden(caller, topic, claims, owner):
    assert send_each_way(caller, topic, claims, *owner) == [40301] * 3
    assert topic.messages() == []


def test_a_token_with_no_writing_role_is_refused_before_its_body_is_read(caller, topic):
    assert refusal(caller.post(topic, "{", **role("radar:ROLE_PROJECT_ANALYST"))) == FORBIDDEN


@pytest.mark.parametrize("position", [0, 500, 999])
def test_one_foreign_key_refuses_the_whole_batch(caller, topic, position):
    batch = topic.batch(*[pulse()] * 1000)
    batch["records"][position]["key"] = key(user="u-2")

    assert refusal(caller.post(topic, batch)) == FORBIDDEN
    assert topic.messages() == []


def test_the_source_check_can_be_turned_off_alone(make_caller, topic):
    caller = make_caller(auth={"checkSourceId": False})

    assert send_each_way(caller, topic, {}, "radar", "u-2", "s-9") == [40301] * 3
    assert send_each_way(caller, topic, {}, "radar", "u-1", "s-9") == [200] * 3
    assert topic.keys() == [STORED_KEY | {"sourceId": "s-9"}] * 3


@pytest.mark.parametrize(
    ("members", "project"), [({"projectId": None}, "a"), ({}, "a"), ({"projectId": "b"}, "b")]
)
def test_a_null_or_missing_project_is_stored_as_the_first_participation(
    caller, topic, members, project
):
    sent = members | {"userId": "u-1", "sourceId": "s-1"}

    caller.post(topic, topic.batch(pulse(), key=sent), **TWO_PROJECTS)

    assert topic.keys() == [STORED_KEY | {"projectId": project}]


@pytest.mark.parametrize("claims", [CLIENT, SYSTEM_ADMIN, PROJECT_ADMIN])
def test_json_needs_a_project_if_the_token_has_no_default(caller, topic, claims):
    reply = caller.post(topic, topic.batch(pulse(), key=key(project=None)), **claims)

    assert refusal(reply) == INVALID
    assert reply.json["message"].startswith("records[0].key.projectId")
    assert topic.messages() == []


@pytest.mark.parametrize(
    ("claims", "user", "stored"),
    [
        ({}, None, STORED_KEY),
        (SYSTEM_ADMIN, None, STORED_KEY | {"projectId": None, "userId": "root"}),
        (CLIENT, "u-7", STORED_KEY | {"projectId": None, "userId": "u-7"}),
    ],
)
def test_a_record_set_takes_its_project_and_user_from_the_token(
    caller, topic, claims, user, stored
):
    caller.post(topic, record_set([pulse_bytes()], user=user), BINARY, **claims)

    assert topic.keys() == [stored]


@pytest.mark.parametrize(("claims", "expected"), [(PROJECT_ADMIN, FORBIDDEN), (CLIENT, INVALID)])
def test_a_record_set_that_the_token_cannot_complete_is_refused(caller, topic, claims, expected):
    assert refusal(caller.post(topic, record_set([pulse_bytes()]), BINARY, **claims)) == expected
    assert topic.messages() == []


@pytest.mark.parametrize(("unknown", "status"), [("refuse", 422), ("drop", 403)])
def test_members_outside_the_key_schema_grant_nothing(site, make_caller, unknown, status):
    topic = site.topic(key=record_schema(device=("string", "d")))
    caller = make_caller(topics={topic.name: {"unknownMembers": unknown}})
    by_id = topic.batch(pulse(), key=key() | {"device": "d"})
    inline = topic.batch(pulse(), key_schema_id=None, key_schema=json.dumps(OBSERVATION_KEY))

    assert caller.post(topic, by_id).status_code == status
    assert caller.post(topic, inline).status_code in (403, 422)
    assert topic.messages() == []


@pytest.mark.parametrize(
    ("field", "type_"),
    [("projectId", ["string", "null"]), ("userId", "string"), ("sourceId", "string")],
)
def test_the_defaults_of_an_inline_key_schema_are_checked(caller, topic, field, type_):
    schema = record_schema(**dict.fromkeys(STORED_KEY, "string") | {field: (type_, "foreign")})
    sent = {name: text for name, text in STORED_KEY.items() if name != field}
    batch = topic.batch(pulse(), key=sent, key_schema_id=None, key_schema=json.dumps(schema))

    assert refusal(caller.post(topic, batch)) == FORBIDDEN
    assert topic.messages() == []


def test_a_repeated_member_cannot_hide_a_foreign_user(caller, topic):
    text = json.dumps(topic.batch(pulse()))
    own, foreign = '"userId": "u-1"', '"userId": "u-2"'

    assert caller.post(topic, text.replace(own, f"{own}, {foreign}")).status_code == 422
    assert caller.post(topic, text.replace(own, f"{foreign}, {own}")).status_code == 422
    assert topic.messages() == []


def test_a_key_with_further_fields_is_checked_alike_but_cannot_come_from_a_record_set(site, caller):
    topic = site.topic(key=radar.record_schemas()[radar.AGGREGATE_KEY])
    window = {"timeStart": 1.0, "timeEnd": 2.0}

    assert caller.post(topic, topic.batch(pulse(), key=key() | window)).status_code == 200
    assert refusal(caller.post(topic, topic.batch(pulse(), key=key("u-2") | window))) == FORBIDDEN
    assert refusal(caller.post(topic, record_set([pulse_bytes()]), BINARY)) == INVALID
    assert topic.keys() == [STORED_KEY | window]


@pytest.mark.parametrize(
    ("stored", "allowed", "forbidden"),
    [
        ({"projectId": "radar", "userId": "u-1"}, {"sources": []}, {"sub": "u-2"}),
        ({"userId": "u-1", "sourceId": "s-1"}, {}, {"sources": []}),
        ({"userId": "u-1", "sourceId": "s-1"}, CLIENT, PROJECT_ADMIN),
        ({"projectId": "radar", "sourceId": "s-1"}, PROJECT_ADMIN, {}),
        ({"device": "d"}, SYSTEM_ADMIN, {}),
    ],
)
def test_a_key_that_lacks_some_of_the_three_ids_is_checked_on_the_rest(
    site, caller, stored, allowed, forbidden
):
    topic = site.topic(key=record_schema(**dict.fromkeys(stored, "string")))
    batch = topic.batch(pulse(), key=stored)

    assert refusal(caller.post(topic, batch, **forbidden)) == FORBIDDEN
    assert caller.post(topic, batch, **allowed).status_code == 200
    assert topic.keys() == [stored]


@pytest.mark.parametrize(
    ("schema", "sent"), [("string", "u-1"), ({"type": "map", "values": "string"}, STORED_KEY)]
)
def test_a_key_that_is_no_record_is_for_clients_and_system_admins(site, caller, schema, sent):
    topic = site.topic(key=schema)
    batch = topic.batch(pulse(), key=sent)

    statuses = [
        caller.post(topic, batch, **claims).status_code
        for claims in ({}, PROJECT_ADMIN, CLIENT, SYSTEM_ADMIN)
    ]

    assert statuses == [403, 403, 200, 200]
    assert topic.keys() == [sent] * 2


@pytest.mark.parametrize("members", [{}, {"key": None}])
def test_no_key_is_for_clients_on_a_topic_without_a_key_schema(site, caller, members):
    keyed, keyless = site.topic(), site.topic(key=None)
    batch = keyless.batch(records=[{"value": pulse()} | members])

    assert refusal(caller.post(keyless, batch)) == FORBIDDEN
    assert refusal(caller.post(keyed, batch, **CLIENT)) == INVALID
    assert caller.post(keyless, batch, **CLIENT).json["key_schema_id"] is None
    assert [message.key() for message in keyless.messages()] == [None]
    assert keyed.messages() == []
