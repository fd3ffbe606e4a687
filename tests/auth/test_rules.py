"""Which claims meet a rule, and which topics and keys it then allows."""

import time

import pytest

from app.auth import Forbidden, Verifier
from app.auth.rules import RuleSet
from app.config import AccessRule, AuthSettings, Quota, public_key_der
from app.demo.issuer import Issuer

ISSUER = Issuer()
OWN_DEVICE = {"deviceId": ("", "sub", "")}


def rule(when=None, topics=("t",), **more):
    return AccessRule("rule", when or {}, topics, **more)


def allows_key(rules, claims, fields):
    try:
        RuleSet(rules).match(claims).require_key("t", fields)
    except Forbidden:
        return False
    return True


def verifier(*rules, **settings):
    keys = (public_key_der(ISSUER.public_pem),)
    return Verifier(AuthSettings(static_keys=keys, rules=rules, **settings))


@pytest.mark.parametrize(
    ("when", "claims", "expected"),
    [
        ({}, {}, True),
        ({"a": "x"}, {"a": "x"}, True),
        ({"a": "x"}, {"a": ["y", "x", {}]}, True),
        ({"a": "x y"}, {"a": "x y"}, True),
        ({"scope": "x"}, {"scope": "y x"}, True),
        ({"scp": "x"}, {"scp": "x y"}, True),
        ({"a": "true"}, {"a": True}, True),
        ({"a": "False"}, {"a": False}, True),
        ({"a": "7"}, {"a": 7}, True),
        ({"a.b.c": "x"}, {"a": {"b": {"c": ["x"]}}}, True),
        ({"access.my.app.roles": "x"}, {"access": {"my.app": {"roles": ["x"]}}}, True),
        ({"a": "x", "b": "y"}, {"a": "x", "b": "y"}, True),
        ({"a": "x", "b": "y"}, {"a": "x"}, False),
        ({"a": "x"}, {"a": "X"}, False),
        ({"a": "x"}, {"a": "xy"}, False),
        ({"a": "x*"}, {"a": "xy"}, False),
        ({"name": "admin"}, {"name": "not admin"}, False),
        ({"scope": "x"}, {"scope": "x:y"}, False),
        ({"scope": "x"}, {"scope": ["x y"]}, False),
        ({"a": "x"}, {"a": {"x": "x"}}, False),
        ({"a": "x"}, {"a": [["x"]]}, False),
        ({"a": "None"}, {"a": None}, False),
        ({"a": "1"}, {"a": True}, False),
        ({"a": "true"}, {"a": 1}, False),
        ({"a.b": "x"}, {"a": "x"}, False),
        ({"a.b": "x"}, {"a": [{"b": "x"}]}, False),
    ],
)
def test_every_claim_must_be_or_hold_its_value(when, claims, expected):
    assert RuleSet([rule(when)]).match(claims).allows("t") == expected


def test_a_pattern_matches_the_whole_name_and_its_dot_is_a_dot():
    matched = RuleSet([rule(topics=("orders.*", "log?"))]).match({})
    names = ["orders.eu", "ordersxeu", "my.orders.eu", "Orders.eu", "logs", "log", "logs\n"]
    assert list(filter(matched.allows, names)) == ["orders.eu", "logs"]


@pytest.mark.parametrize(
    ("claims", "fields", "expected"),
    [
        ({"sub": "d-1"}, {"deviceId": "d-1", "more": 1}, True),
        ({"sub": "d-1"}, {"deviceId": "d-2"}, False),
        ({"sub": "d-1"}, {"deviceId": b"d-1"}, False),
        ({"sub": "d-1"}, {"deviceId": None}, False),
        ({"sub": "d-1"}, {}, False),
        ({"sub": "d-1"}, None, False),
        ({"sub": "*"}, {"deviceId": "d-1"}, False),
        ({"sub": "{other}", "other": "d-1"}, {"deviceId": "d-1"}, False),
        ({"sub": "7"}, {"deviceId": 7}, False),
        ({"sub": 7}, {"deviceId": 7}, False),
        ({"sub": 7}, {"deviceId": "7"}, False),
        ({"sub": ["d-1"]}, {"deviceId": "d-1"}, False),
        ({"sub": ""}, {"deviceId": ""}, False),
        ({}, {"deviceId": None}, False),
        ({}, {"deviceId": "{sub}"}, False),
        ({}, None, False),
    ],
)
def test_a_key_passes_only_with_the_text_of_its_claim(claims, fields, expected):
    assert allows_key([rule(key=OWN_DEVICE)], claims, fields) == expected


def test_a_template_joins_text_and_claims_and_every_field_counts():
    rules = [rule(key={"id": ("d/", "org.id", "/", "sub", ""), "kind": ("pump",)})]
    claims = {"sub": "1", "org": {"id": "o"}}
    assert allows_key(rules, claims, {"id": "d/o/1", "kind": "pump"})
    assert not allows_key(rules, claims, {"id": "d/o/1", "kind": "valve"})


def test_one_rule_must_allow_the_token_the_topic_and_the_key_together():
    rules = [rule(key=OWN_DEVICE), rule(topics=("other",)), rule({"role": "admin"})]
    assert not allows_key(rules, {"sub": "d-1"}, {"deviceId": "d-2"})
    assert allows_key(rules, {"sub": "d-1", "role": "admin"}, {"deviceId": "d-2"})


def test_the_quota_is_that_of_the_first_granting_rule_that_has_one():
    rules = [rule({"sub": "other"}, quota=Quota(1)), rule(), rule(quota=Quota(2))]
    rules.append(rule(topics=("*",), quota=Quota(3)))
    sender = verifier(*rules).verify(ISSUER.token())

    assert (sender.quota_for("t"), sender.quota_for("u")) == (Quota(2), Quota(3))
    assert verifier(*rules, report_only=True).verify(ISSUER.token()).quota_for("t") is None


def test_a_rule_sees_radars_list_claims_where_radars_checks_find_them():
    subject = verifier(rule({"authorities": "ROLE_A", "scope": "MEASUREMENT.CREATE"}))
    hydra = {"aud": "res_gateway", "exp": time.time() + 60, "scp": ["MEASUREMENT.CREATE"]}
    hydra["ext"] = {"authorities": "ROLE_B ROLE_A"}

    assert subject.verify(ISSUER.sign(hydra)).rules.allows("t")
    assert not subject.verify(ISSUER.sign(hydra | {"roles": []})).rules.allows("t")


def test_a_token_is_matched_once(monkeypatch):
    calls, match = [], RuleSet.match
    monkeypatch.setattr(RuleSet, "match", lambda *given: calls.append(1) or match(*given))
    subject, token = verifier(rule()), ISSUER.token()
    for _ in range(3):
        subject.verify(token).require_topic("t")
    assert len(calls) == 1
