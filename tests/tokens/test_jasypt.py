"""`ENC(..)` values and key files."""

import base64
import json
from pathlib import Path

import pytest

from app.tokens.dil import jasypt
from tests.support.java import classpath, run_java
from tests.tokens.home import BAD_CONFIGURATION, KEY, column, dec, enc, parameters
from tests.tokens.provider import token

#: The mode, the master key, the plaintext, and the value that jasypt made of them.
VECTORS = [
    (
        "Basic",
        "correct horse battery",
        "ya29.fake-access-token",
        "ENC(NoIJwHe4tGGDraOtVY7mav9EkToqZ8+D9qsjf7UjIeY=)",
    ),
    ("Basic", "k3y", "pässwörd-密码-🔑", "ENC(ArEcQ/nV3HgIAt3yM5tDCv8SGD09ypr7eOSkMPQlpWw=)"),
    ("Basic", "old-key", "12345678", "ENC(2o+D4K70u3fFXGRV+FOSZXwwJjPHb1HR)"),
    (
        "Strong",
        "correct horse battery",
        "1//fake-refresh-token",
        "ENC(iWM1iajYowvuiq36hWqQDu2FoPaWYrzBVXKiGqzDx6w=)",
    ),
    ("Strong", "k3y", "pässwörd-密码-🔑", "ENC(nTDXB0kijhHiee4lbpmmuJnCE7Dl8VWwDNtepZhgRHs=)"),
]


@pytest.mark.parametrize(("mode", "key", "plaintext", "value"), VECTORS)
def test_jasypts_vectors_hold_in_both_directions(mode, key, plaintext, value):
    strong, salt = mode == "Strong", base64.b64decode(value[4:-1])[:8]
    assert jasypt.decrypt(value, key, strong=strong) == plaintext
    assert jasypt.encrypt(plaintext, key, strong=strong, salt=salt) == value


def test_a_wrong_key_with_valid_padding_does_not_hide_the_older_right_one(home, provider):
    _, key, plaintext, value = VECTORS[0]
    home.key_file.write_text("wrong-263")
    Path(f"{home.key_file}.1").write_text(key)
    home.refresh(home.job({"ms.parameters": parameters(secret=value)}))
    assert provider.requests[0].form == {"secret": plaintext}


@pytest.mark.parametrize("strong", [False, True])
@pytest.mark.external
def test_real_jasypt_and_javas_avro_read_our_store(home, provider, strong):
    jars = classpath("org.apache.avro:avro:1.12.2", "org.jasypt:jasypt:1.9.3")
    provider.answers(token(name="pässwörd-密码-🔑", user={"roles": ["a"]}, kind="bot"))
    schema = [
        column("access_token"),
        column("name"),
        column("expires_in", "int", nullable=True),
        column("scope", nullable=True),
        column("kind", "enum", symbols=["user", "bot"]),
        column("user", "record", values=[column("roles", "array", items="string")]),
    ]
    changes = {
        "ms.output.schema": schema,
        "ms.encryption.fields": ["access_token", "name"],
        "encrypt.use.strong.encryptor": strong,
    }
    home.refresh(home.job(changes))
    # The strong mode has a rule of its own for a salt with equal halves.
    twin_salt = jasypt.encrypt("twins", KEY, strong=strong, salt=b"abcdabcd")

    source = Path(__file__).with_name("ReadStore.java")
    output = run_java(source, jars, str(home.root), KEY, str(strong), twin_salt)
    record, twins, from_java = output.splitlines()
    assert json.loads(record) == {
        "access_token": "access-token-1",
        "name": "pässwörd-密码-🔑",
        "expires_in": 3600,
        "scope": None,
        "kind": "bot",
        "user": {"roles": ["a"]},
    }
    assert twins == dec(from_java, strong=strong) == "twins"


@pytest.mark.parametrize(
    "content", [KEY, f"{KEY}\r\n", f"{KEY}\r", f"\ufeff{KEY}\r\n\r\n", f"{KEY}\n# née 2024\n"]
)
def test_a_key_file_works_however_it_was_saved(home, provider, content):
    home.key_file.write_bytes(content.encode())
    home.refresh(home.job({"ms.parameters": parameters(secret=enc("hush"))}))
    assert provider.requests[0].form == {"secret": "hush"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is blank"),
        (f"\n{KEY}\n".encode(), "is blank"),
        (f"{KEY} \n".encode(), "ends with a space"),
        (KEY.encode("utf-16"), "UTF-8"),
        (KEY.encode("utf-16-le"), "UTF-8"),
        ("correct hörse".encode(), "printable ASCII"),
        (b"incorrect horse", "no key at encrypt.key.loc decrypts"),
        (b"horse" * 1000, "longer than"),
    ],
)
def test_a_bad_key_file_is_named_before_any_request(home, provider, content, cause):
    home.key_file.write_bytes(content)
    line = home.fails(BAD_CONFIGURATION, home.job({"ms.parameters": parameters(s=enc("hush"))}))
    assert cause in line
    assert "encrypt.key.loc" in line
    assert "rse" not in line.replace(str(home.path), "")
    assert provider.requests == []


def test_older_keys_are_read_up_to_their_count(home):
    Path(f"{home.key_file}.1").write_text("older")
    Path(f"{home.key_file}.2").write_text("oldest")
    secret = {"ms.parameters": parameters(secret=enc("a secret of some length", "oldest"))}
    home.fails(BAD_CONFIGURATION, home.job(secret))
    home.refresh(home.job(secret | {"num.encrypt.keys": 3}))
