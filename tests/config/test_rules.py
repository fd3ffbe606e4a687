"""Rules and providers in gateway.yml."""

import math

import pytest

from app.config import AccessRule, Quota

KAFKA = """\
kafka:
  producer: {bootstrap.servers: "kafka:9092"}
  serialization: {schema.registry.url: "http://sr:8081"}
"""
RADAR = KAFKA + "auth:\n  managementPortalUrl: http://mp/\n"
RULE = "{when: {}, topics: [t]}"
PROVIDER = f"{{issuer: 'https://id.example/', audience: api, rules: [{RULE}]}}"


def test_providers_alone_are_a_complete_configuration(load_text):
    auth = load_text(
        KAFKA
        + """\
auth:
  providers:
    - issuer: https://id.example/
      audience: [api, other]
      rules:
        - when: {scope: orders:write, "https://id.example/n": 010, verified: yes}
          topics: orders.*
          key: {deviceId: "d-{org.id}"}
          quotas: {recordsPerMinute: 5, bytesPerMinute: unlimited}
"""
    ).auth

    (provider,) = auth.providers
    assert not auth.accepts_radar
    assert (provider.issuer, provider.audiences) == ("https://id.example/", ("api", "other"))
    assert provider.rules == (
        AccessRule(
            "auth.providers[0].rules[0] (line 9)",
            {"scope": "orders:write", "https://id.example/n": "010", "verified": "yes"},
            ("orders.*",),
            {"deviceId": ("d-", "org.id", "")},
            Quota(5, math.inf),
        ),
    )


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("", " must be a section"),
        ("text", " must be a section"),
        ("{topics: [t]}", ".when is missing"),
        ("{when: {}}", ".topics is missing"),
        ("{when: {}, topics: []}", ".topics is missing"),
        ("{when: {}, topic: [t]}", "did you mean topics?"),
        ("{when: {}, topics: [t], keys: {a: b}}", "did you mean key?"),
        ("{when: null, topics: [t]}", ".when has no value"),
        ("{when: {a: null}, topics: [t]}", ".when.a has no value"),
        ("{when: {a: ''}, topics: [t]}", ".when.a is empty"),
        ("{when: {a:b}, topics: [t]}", "not of the form"),
        ("{when: {a: b, a: c}, topics: [t]}", ".when.a is repeated"),
        ("{when: {a: [b, c]}, topics: [t]}", ".when.a must be a single value"),
        ("{when: {a: {b: c}}, topics: [t]}", ".when.a must be a single value"),
        ("{when: admin, topics: [t]}", ".when must be a section"),
        ("{when: {}, topics: t, topics: u}", ".topics is repeated"),
        ("{when: {}, topics: ['a,b']}", ".topics[0] must be one topic name"),
        ("{when: {}, topics: ['[ab]']}", ".topics[0] must be one topic name"),
        ("{when: {}, topics: [t], key: null}", ".key has no value"),
        ("{when: {}, topics: [t], key: {}}", ".key names no field"),
        ("{when: {}, topics: [t], key: '{sub}'}", ".key must be a section"),
        ("{when: {}, topics: [t], key: {id: {sub}}}", "quote one that starts with"),
        ("{when: {}, topics: [t], key: {id: '{sub'}}", ".key.id must be text"),
        ("{when: {}, topics: [t], key: {id: '{}'}}", ".key.id must be text"),
        ("{when: {}, topics: [t], key: {id: '{{sub}}'}}", ".key.id must be text"),
        ("{when: {}, topics: [t], key: {id: '${sub}'}}", ".key.id must be text"),
        ("{when: {}, topics: [t], key: {a.b: '{sub}'}}", "top level of the key"),
        ("{when: {}, topics: [t], quotas: {recordsPerMinute: 0}}", "must be a whole number"),
        ("{when: {}, topics: [t], quotas: {records: 1}}", "is not a setting"),
    ],
)
def test_a_rule_that_cannot_be_understood_is_refused_with_its_place(refusal, rule, cause):
    message = refusal(f"{RADAR}  rules:\n    - {RULE}\n    - {rule}\n")

    assert message.startswith("auth.rules[1]") and "line 8" in message and cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{RADAR}  rules: {RULE}", "auth.rules must be a list"),
        (f"{RADAR}  rules:\n    -\n", "auth.rules[0] must be a section"),
        (f"{RADAR}  providers: [{PROVIDER}, {PROVIDER}]", "also in auth.providers[0]"),
        (f"{RADAR}  issuer: https://id.example/\n  providers: [{PROVIDER}]", "also in auth.issuer"),
        (f"{KAFKA}auth:\n  rules: [{RULE}]\n  providers: [{PROVIDER}]", "is for RADAR's tokens"),
        (f"{RADAR}  providers: [{{issuer: 'http://a', audience: b}}]", "[0].rules is missing"),
        (f"{RADAR}  providers: [{{issuer: 'http://a', rules: [{RULE}]}}]", "audience is missing"),
        (f"{RADAR}  providers: [{{issuer: a, audience: b, rules: [{RULE}]}}]", "must be a URL"),
        (
            f"{RADAR}  providers: [{PROVIDER[:-1]}, keysUrl: 'http://mp/oauth/token_key'}}]",
            "would vouch for any issuer",
        ),
    ],
)
def test_issuers_and_lists_must_be_beyond_doubt(refusal, text, cause):
    assert cause in refusal(text)


def test_a_thousand_rules_are_taken_but_aliases_cannot_multiply_them(load_text, refusal):
    def repeated(rule, count):
        return f"{RADAR}  rules: [&r {rule}{', *r' * (count - 1)}]"

    assert len(load_text(repeated(RULE, 1000)).auth.rules) == 1000
    assert "more than 1000 entries" in refusal(repeated(RULE, 1001))
    assert "more than 20000" in refusal(repeated(f"{{when: {{}}, topics: [{'t,' * 200}]}}", 1000))


def test_report_only_is_announced(load_text):
    assert "refuse nothing" in load_text(f"{RADAR}  reportOnly: on\n  rules: [{RULE}]").warnings[0]


@pytest.mark.parametrize(
    "line",
    [
        "  leeway:\xa05",
        "  leeway\xa0: 5",
        "\xa0\xa0leeway: 5",
        "  keyStore:\xa0",
        "  keyStore: \xa0\r",
        "  rules: [{when:\xa0{}, topics: [t]}]",
        "  rules: [{when: {a:\xa0b}, topics: [t]}]",
        "\xa0",
    ],
)
def test_a_no_break_space_is_named_with_its_own_line(refusal, line):
    message = refusal(f"{RADAR}{line}\n  allowCookie: false\n")

    assert "line 6" in message and "no-break space" in message


def test_a_no_break_space_may_be_in_a_comment_or_a_value(load_text):
    text = f"{RADAR}  # Note:\xa0this\n  rules: [{{when: {{a: 'b\xa0c'}}, topics: [t]}}]"

    assert load_text(text).auth.rules[0].when == {"a": "b\xa0c"}
