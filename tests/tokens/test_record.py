"""The published record: its schema, its values and what is encrypted."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.tokens.home import BAD_CONFIGURATION, column, dec, derived, enc, parameters, refreshing
from tests.tokens.provider import token


@pytest.fixture
def stored(home, provider):
    def stored(reply, changes=None):
        provider.answers(reply)
        home.refresh(home.job(changes), "--force")
        return home.record()

    return stored


def schema_with(*columns):
    return {"ms.output.schema": [column("access_token"), *columns]}


def test_a_schema_is_inferred_in_key_order_with_clean_names(stored, home):
    reply = {
        "access_token": "t",
        "not-before.policy": 2**31 - 1,
        "$big one": 2**31,
        "2fa": True,
        "huge": 2**63,
        "ratio": 0.5,
        "nothing": None,
        "id": 7,
        "user": {"@id": "u", "teams": [{"n": 1}, {"n": 1.5, "x": "x"}]},
    }
    record = stored(reply, {"extract.namespace": "a.b", "ms.data.default.type": {"id": "string"}})
    *scalars, user = home.schema()["fields"]
    assert [(field["name"], field["type"]) for field in scalars] == [
        ("access_token", "string"),
        ("not_before_policy", "int"),
        ("_big_one", "long"),
        ("_2fa", "boolean"),
        ("huge", "string"),
        ("ratio", "double"),
        ("nothing", ["null", "string"]),
        ("id", "string"),
    ]
    assert (user["type"]["name"], user["type"]["namespace"]) == ("user", "a.b.api")
    assert record["user"] == {"_id": "u", "teams": [{"n": 1.0, "x": None}, {"n": 1.5, "x": "x"}]}
    assert (record["huge"], record["id"]) == (str(2**63), "7")


@pytest.mark.parametrize(
    ("definition", "value", "expected"),
    [
        (column("x", "STRING"), False, "false"),
        (column("x"), "a\r\nb\u2028c", "a b c"),
        (column("x", nullable="true"), {"an": "object"}, None),
        (column("x", "bytes"), "é", "é".encode()),
        (column("x", "boolean"), "TRUE", True),
        (column("x", "integer"), "-3.9", -3),
        (column("x", "long"), str(2**63 - 1), 2**63 - 1),
        (column("x", "number"), "1e3", 1000.0),
        (column("x", "float"), 0, 0.0),
        (column("x", "timestamp"), "2001-09-09 01:46:40", 10**12),
        (column("x", "time"), "00:01:00", 60_000),
        (column("x", "map", values="long"), {"a b": "1", "c-d": 2}, {"a_b": 1, "c-d": 2}),
        (column("x", "array", items=column("", "int", True)), ["1", None], [1, None]),
        (column("x", "record", values=[column("y")]), {"y": 1, "z": 2}, {"y": "1"}),
    ],
)
def test_values_are_converted_to_their_columns(stored, definition, value, expected):
    record = stored(token(x=value), schema_with(definition))
    assert record == {"access_token": "access-token-1", "x": expected}
    assert type(record["x"]) is type(expected)


@pytest.mark.parametrize(
    ("definition", "value", "cause"),
    [
        (column("x"), None, "x is missing or null"),
        (column("x", "int"), 2**31, "x is out of range for int"),
        (column("x", "float"), 1e39, "x is out of range for float"),
        (column("x", "long"), "hush", "x cannot be read as long"),
        (column("x", "date"), "hush", "x is not a date"),
        (column("x", "enum", symbols=["a"]), "hush", "x cannot be read as enum"),
        (column("x", "record", values=[column("y", "array", items="int")]), {"y": 1}, "x.y is not"),
    ],
)
def test_a_value_that_does_not_fit_is_named_but_not_shown(home, provider, definition, value, cause):
    provider.answers(token(x=value))
    line = home.fails(BAD_CONFIGURATION, home.job(schema_with(definition)))
    assert f"ms.output.schema: {cause}" in line
    assert "hush" not in line
    assert not home.leaf.exists()


def test_without_filtering_an_extra_key_fails(home):
    job = home.job(schema_with() | {"ms.enable.schema.based.filtering": False})
    assert "keys outside the schema" in home.fails(BAD_CONFIGURATION, job)


def test_derived_fields(stored, home):
    reply = {
        "id": "outer",
        "data": token(id="inner", at="09/09/2001 03:46", iso="2001-09-09T01:46:40Z", ok="true"),
    }
    fields = [
        derived("outer_first", "string", "id"),
        derived("from_record", "boolean", "ok"),
        derived("grant", "regexp", "{{grant_type}}", format="(?<kind>[a-z]+)_"),
        derived("unmatched", "regexp", "id", format="([0-9])"),
        derived("joda", "epoc", "at", format="dd/MM/yyyy HH:mm", timezone="Europe/Paris"),
        derived("from_iso", "epoc", "iso", format="iso"),
        derived("unscaled", "epoc", "data.expires_in"),
        derived("text", "epoc", "id"),
        derived("now", "epoc", "currentdate"),
        derived("midnight", "epoc", "P2D"),
    ]
    record = stored(reply, schema_with() | {"ms.data.field": "data", "ms.derived.fields": fields})

    pacific = ZoneInfo("America/Los_Angeles")
    day = datetime.fromtimestamp(record.pop("now") / 1000, pacific).date() - timedelta(2)
    assert record == {
        "access_token": "access-token-1",
        "outer_first": "outer",
        "from_record": True,
        "grant": "client",
        "unmatched": "no match",
        "joda": 10**12 - 40_000,
        "from_iso": 10**12,
        "unscaled": 3600,
        "text": 0,
        "midnight": datetime.combine(day, time(), pacific).timestamp() * 1000,
    }
    job = home.job(
        {"ms.data.field": "data", "ms.derived.fields": [derived("a", "string", "absent")]}
    )
    assert "a: its source is missing" in home.fails(BAD_CONFIGURATION, job, "--force")


@pytest.mark.parametrize(
    ("reply", "changes"),
    [
        ({"accessToken": "t"}, {}),
        ({"token": "t"}, {}),
        ({"jwt": "t"}, {"ms.encryption.fields": ["jwt"]}),
        ({"a": {"b": "t"}}, {"ms.derived.fields": [derived("access_token", "string", "a.b")]}),
        ({"access_token": "bot", "a": {"b": "t"}}, {"sluicegate.access.token.field": "a.b"}),
    ],
)
def test_the_access_token_may_have_another_name(home, provider, reply, changes):
    provider.answers(reply)
    assert home.run("token-get", home.job(changes)).stdout == "t\n"


def test_listed_fields_are_encrypted_by_their_names_before_cleaning(stored):
    record = stored(token(**{"a-b": {"pin": 12}}), {"ms.encryption.fields": ["a-b.pin"]})
    assert dec(record["a_b"]["pin"]) == "12"
    assert record["access_token"] == "access-token-1"


@pytest.mark.parametrize("path", ["acess_token", "user", "list.0", "nothing"])
def test_a_listed_path_that_matches_no_text_publishes_nothing(home, provider, path):
    provider.answers(token(user={"a": "b"}, list=["a"], nothing=None))
    line = home.fails(BAD_CONFIGURATION, home.job({"ms.encryption.fields": [path]}))
    assert f"ms.encryption.fields: {path} matches no text" in line
    assert not home.leaf.exists()


@pytest.mark.parametrize(
    ("columns", "cause"),
    [([], "is not in"), ([column("x", "int")], "a string"), ([column("x", nullable=True)], "null")],
)
def test_a_listed_path_must_fit_the_schema_before_any_request(home, provider, columns, cause):
    job = home.job(schema_with(*columns) | {"ms.encryption.fields": ["x"]})
    assert cause in home.fails(BAD_CONFIGURATION, job)
    assert provider.requests == []


def test_with_a_key_no_copy_of_a_secret_is_stored_in_clear(stored, home):
    reply = token(
        refresh_token="hush-refresh",
        users=[{"refreshToken": "hush"}],
        link="https://api.test/?t=hush-refresh",
        echo="hush-client-secret",
    )
    copies = [
        derived("a", "string", "refresh_token"),
        derived("b", "regexp", "access_token", format="(.{6})"),
        derived("c", "string", "{{pin}}"),
    ]
    changes = refreshing("hush-first", secret=enc("hush-client-secret"), pin=enc("hush2"))
    changes |= {"ms.derived.fields": copies, "ms.encryption.fields": ["access_token"]}
    record = stored(reply, changes)
    assert [dec(record[name]) for name in "abc"] == ["hush-refresh", "access", "hush2"]
    assert dec(record["users"][0]["refreshToken"]) == "hush"
    assert "hush" not in home.readable_without_key().replace(str(home.path), "")


def test_a_secret_cannot_be_derived_as_a_number(home):
    changes = {
        "ms.parameters": parameters(pin=enc("1234")),
        "ms.derived.fields": [derived("a", "int", "{{pin}}")],
    }
    assert "copies a secret" in home.fails(BAD_CONFIGURATION, home.job(changes))


def test_a_column_for_the_refresh_token_keeps_the_earlier_one(stored):
    record = stored(token(), refreshing() | schema_with(column("refresh_token")))
    assert dec(record["refresh_token"]) == "refresh-token-0"
