"""No job file and no reply gives anything but a result or a TokenError. Nothing is sent."""

import json
import random
import re
from contextlib import suppress

import avro.io
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from app.tokens.dil import jasypt
from app.tokens.dil.syntax import parse_entries
from app.tokens.errors import BadConfiguration, TokenError
from app.tokens.job import load_job
from app.tokens.oauth.transport import HttpReply
from app.tokens.redaction import redact
from tests.tokens.home import column, derived, refreshing

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)

MEMBERS = """name type value columnName dataType isNullable values items symbols formula source
    format timezone method encryption token header path fields category success error errors
    status ok body access_token refresh_token expires_in expires_at""".split()  # noqa: SIM905
WORDS = [
    *"record array map enum string int date object jsonobject primitive epoc regexp".split(),  # noqa: SIM905
    *["basic", "base64", "authentication", "{{name}}", "ENC()", "P1D", "", "\0", "1e999", "a.0"],
]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(WORDS + MEMBERS)
    | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(MEMBERS), inner, max_size=5)
    ),
    max_leaves=12,
)
SPLINTERS = [
    *(bytes([byte]) for byte in b"\\\n\r\0\xff\"'{}[],:=#.$/ %~"),
    *[b"${", b"${a}", b"{{", b"\\u", b"\\u0000", b"\\ud800", b"\\\\u0000", b"\ninclude=", b"null"],
    *[b"9" * 5000, b"ENC(", "é密🔑".encode(), b"\\\n"],
]
RICH = refreshing() | {
    "ms.authentication": {"method": "basic", "encryption": "base64", "token": "t", "header": "H"},
    "ms.http.request.headers": {"Content-Type": "application/json"},
    "ms.output.schema": [
        column("access_token"),
        column("expires_in", "int", nullable=True),
        column("name", "date", nullable=True),
        column("type", "enum", nullable=True, name="T", symbols=["int"]),
        column("values", "map", nullable=True, values="float"),
        column("items", "array", nullable=True, items=column("x", "bytes")),
        column("body", "record", nullable=True, values=[column("ok", "boolean")]),
    ],
    "ms.derived.fields": [
        derived("a", "regexp", "access_token", format="(.)"),
        derived("b", "epoc", "P1D", format="yyyy", timezone="UTC"),
    ],
    "ms.encryption.fields": ["access_token"],
    "ms.http.statuses": {"success": [200]},
    "ms.ssl": {"socketTimeoutSeconds": 1},
    "ms.data.default.type": {"a": "int"},
}


@pytest.mark.parametrize(
    "name",
    [
        "client-credentials-basic",
        "google-refresh-token",
        "salesforce-password",
        "withings-nested-body",
    ],
)
def test_a_damaged_job_file_loads_or_is_refused_in_one_line(home, name):
    path = home.sample(name)
    original = re.sub(rb"(?m)^# Plaintext.*", b"", path.read_bytes())
    rng = random.Random(name)
    messages = []
    for _ in range(200):
        text = original
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(SPLINTERS) + text[at + rng.choice([0, 0, 1, 9]) :]
        path.write_bytes(text)
        try:
            load_job(path)
        except BadConfiguration as error:
            messages.append(str(error))
    assert 50 < len(messages) < 200
    assert [line for line in messages if not line.isprintable() or "fake-" in line] == []


def _graft(value, branch, rng):
    """The value with one of its parts replaced."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return branch
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed = value.copy()
    changed[key] = _graft(value[key], branch, rng)
    return changed


@seeded
@given(JSON, st.integers())
def test_any_json_in_any_property_loads_or_is_refused(home, branch, seed):
    rng = random.Random(seed)
    for key in rng.sample(list(RICH), 3):
        path = home.job(RICH | {key: json.dumps(_graft(RICH[key], branch, rng))})
        with suppress(BadConfiguration):
            assert load_job(path).request.build().origin == home.url


@pytest.mark.parametrize("changes", [RICH, {}], ids=["given schema", "inferred schema"])
def test_any_reply_gives_a_valid_record_or_a_token_error(home, changes):
    job = load_job(home.job(changes))
    built = []

    @seeded
    @given(st.dictionaries(st.sampled_from(MEMBERS) | st.text(max_size=3), JSON, max_size=4))
    def check(members):
        body = json.dumps({"access_token": "token"} | members).encode()
        reply = HttpReply(1e9, 200, "OK", "application/json", "", body)
        assert isinstance(job.reply_rules.refresh_token_in(reply), str | None)
        with suppress(TokenError):
            issued = job.reply_rules.accept(reply)
            schema, row = job.record_rules.build(issued, job.master_keys, {}, None)
            assert avro.io.validate(schema, row)
            built.append(row)

    check()
    assert len(built) > 20


@seeded
@given(st.text(min_size=1), st.text(), st.integers(0, 50))
def test_escaped_text_survives_the_syntax_wherever_the_line_is_continued(key, value, cut):
    def escaped(text):
        units = text.encode("utf-16-be")
        return "".join(f"\\u{units[at : at + 2].hex()}" for at in range(0, len(units), 2))

    line = f"{escaped(key)} = {escaped(value[:cut])}\\\r\n # note\n\t{escaped(value[cut:])}."
    [entry] = parse_entries(line)
    assert (entry.key, entry.value) == (key, value + ".")


@seeded
@given(
    st.text(st.characters(exclude_categories=["Cc", "Cs"])),
    st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1),
    st.booleans(),
)
def test_any_text_survives_encryption(text, key, strong):
    assert jasypt.decrypt(jasypt.encrypt(text, key, strong=strong), key, strong=strong) == text


@seeded
@given(st.text("abc+/=%", min_size=8), st.text("xyz :"), st.integers(8, 40))
def test_no_long_piece_of_a_secret_survives_redaction(secret, around, length):
    assert secret[:8] not in redact(f"{around}{secret[:length]}{around}", [secret])
