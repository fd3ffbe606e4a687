"""Finding and reading the YAML, as people and Helm write it."""

import random
import subprocess
import sys

import pytest

from app.config import ConfigError, RetrySettings, ServerSettings, load_settings
from app.config import load as loading
from tests.support.shared import ROOT

CLEAN = """\
server:
  baseUri: http://0.0.0.0:8080/kafka/
kafka:
  serialization:
    schema.registry.url: http://sr:8081
  producer:
    bootstrap.servers: kafka:9092
    client.id: passerelle-é
auth:
  managementPortalUrl: http://mp:8080/mp
"""
PROVIDER = {"issuer": "http://id", "audience": "a", "rules": [{"when": {}, "topics": "t"}]}


def with_password(written):
    login = "security.protocol: SASL_SSL\n    sasl.mechanism: PLAIN\n    sasl.username: u"
    return CLEAN.replace("client.id: passerelle-é", f"{login}\n    sasl.password: {written}")


def test_the_smallest_file_gets_the_defaults(load):
    settings = load()
    assert settings.server == ServerSettings()
    assert (settings.server.request_timeout_s, settings.server.upload_timeout_s) == (30, None)
    assert settings.retries == RetrySettings()
    assert settings.auth.key_urls == ("http://mp:8080/mp/oauth/token_key",)
    assert settings.auth.check_source_id and not settings.auth.allow_cookie
    assert settings.quarantine.topic is None
    assert settings.warnings == ()


def test_the_argument_wins_over_the_variable_and_that_over_the_default_files(tmp_path, monkeypatch):
    for name, port in (("a.yml", 1), ("b.yml", 2), ("gateway.yml", 3), ("etc.yml", 4)):
        (tmp_path / name).write_text(CLEAN.replace("0:8080", f"0:{port}"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "DEFAULT_PATHS", (loading.DEFAULT_PATHS[0], tmp_path / "etc.yml"))
    assert load_settings("a.yml", {"GATEWAY_CONFIG": "b.yml"}).server.port == 1
    assert load_settings(None, {"GATEWAY_CONFIG": "b.yml"}).server.port == 2
    assert load_settings(None, {}).server.port == 3
    with pytest.raises(ConfigError, match=r"absent\.yml cannot be read"):
        load_settings(None, {"GATEWAY_CONFIG": "absent.yml"})
    (tmp_path / "gateway.yml").unlink()
    assert load_settings(None, {}).server.port == 4
    (tmp_path / "etc.yml").unlink()
    with pytest.raises(ConfigError, match="GATEWAY_CONFIG is not set"):
        load_settings(None, {})


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        "---\n" + CLEAN.rstrip(),
        CLEAN + "  issuer: null\n  keyStore:\n  publicKeyUrls: []\n  leeway: ~\n",
    ],
    ids=["bom", "utf-16", "crlf", "blank lines", "document mark", "nulls"],
)
def test_a_file_as_people_save_it_gives_the_same_settings(load_text, saved):
    assert load_text(saved) == load_text(CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("latin-1"), "is not UTF-8"),
        (CLEAN.replace("  baseUri", "\tbaseUri"), "line 2, column 1: YAML allows no tab"),
        ("", "must hold the sections"),
        (CLEAN + "---\n" + CLEAN, "another document"),
        (CLEAN + "auth:\n  leeway: 1\n", "auth is repeated on line 11"),
        (
            CLEAN + "  checksourceid: no\n",
            "auth.checksourceid is not a setting; did you mean checkS",
        ),
        (CLEAN.replace("kafka:\n", "Kafka:\n"), "Kafka is not a setting; did you mean kafka?"),
        (CLEAN + "retries: 5\n", "retries must be a section"),
        (CLEAN + "  leeway: [1]\n", "auth.leeway must be a single value"),
        (CLEAN + '  issuer: "a\\0b"\n', "auth.issuer holds a NUL"),
        (CLEAN + "  issuer: " + "[" * 5000, "nested too deeply"),
        (CLEAN + "  issuer: [&a x" + ", *a" * 200 + "]", "auth.issuer has more than 200"),
        (CLEAN + "#" * 2**20, "is larger than"),
        (CLEAN + "retries: &a {<<: *a}\n", "retries merges more than"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_broken_file_is_refused_with_the_cause(refusal, content, cause):
    assert cause in refusal(content)


def test_aliases_are_never_expanded(refusal):
    levels = [f"&a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(30)]
    bomb = f"{CLEAN}  issuer: [&a0 x, {', '.join(levels)}]\n"
    assert "auth.issuer[1] must be a single value" in refusal(bomb)


def test_an_anchor_can_share_properties_between_the_clients(load_text):
    text = CLEAN.replace("producer:", "producer: &shared").replace(
        "auth:", "  admin:\n    client.id: own\n    <<: *shared\nauth:"
    )
    admin = load_text(text).kafka.admin
    assert (admin["client.id"], admin["bootstrap.servers"]) == ("own", "kafka:9092")


@pytest.mark.parametrize("password", ["0123", "1e5", "no", "1_000", "1.10", "12:30", "2024-01-01"])
def test_a_password_that_looks_like_another_type_stays_as_written(load_text, password):
    assert load_text(with_password(password)).kafka.producer["sasl.password"] == password


@pytest.mark.parametrize(
    "written",
    [
        "*hunter2",
        "!hunter2",
        "&hunter2",
        "@hunter2",
        "hunter2: x",
        '"hunter2',
        "{hunter2}",
        "!h!unter2",
    ],
)
def test_a_password_that_yaml_misreads_is_refused_and_not_quoted(refusal, written):
    assert "unter2" not in refusal(with_password(written))


@pytest.mark.parametrize("written", ["{password:hunter2}", "{password: a,hunter2}"])
def test_a_password_that_became_a_key_is_not_quoted(refusal, written):
    message = refusal(f"{CLEAN}  keyStore: {written}\n")
    assert "line 11" in message and "hunter2" not in message


def test_secrets_stay_out_of_repr(load_text):
    text = with_password("hunter2").replace("http://sr", "http://u:hunter2@sr")
    assert "hunter2" not in repr(load_text(text.replace("http://mp", "http://u:hunter2@mp")))


@pytest.mark.parametrize(
    "entries",
    [
        {"console": {"oidc": {"issuer": "http://id", "clientId": "c", "clientSecret": "hunter2"}}},
        {"auth": {"publicKeyUrls": "http://id/keys?key=hunter2"}},
        {"auth": {"providers": [PROVIDER | {"keysUrl": "http://id/keys?key=hunter2"}]}},
        {"serialization": {"bearer.auth.token": "hunter2"}},
    ],
)
def test_secrets_of_inner_sections_stay_out_of_repr(load, entries):
    shown = repr(load(**entries))
    assert "hunter2" not in shown and "port=8090" in shown


def test_helms_repeated_keys_and_exponents_are_understood(load_text):
    text = with_password("p").replace(
        "    security.protocol:",
        "    security.protocol: SASL_PLAINTEXT\n    buffer.memory: 3.3554432e+07\n"
        "    max.request.size: 2e+06\n    security.protocol:",
    )
    settings = load_text(text.replace("server:\n", "server:\n  maxRequestSize: 1.2582912e+07\n"))
    assert settings.server.max_request_bytes == 12582912
    assert settings.kafka.producer["security.protocol"] == "SASL_SSL"
    assert settings.kafka.producer["queue.buffering.max.kbytes"] == "32768"
    assert settings.kafka.producer["message.max.bytes"] == "2000000"
    assert settings.warnings == (
        "kafka.producer.security.protocol is repeated; the last one counts",
    )


def test_any_damaged_file_loads_or_is_refused_in_one_line(load_text):
    rng = random.Random(7)
    pieces = [*"[]{}:,-&*!|>'\"#%@?\\\t\n ", "<<: ", "\n  ", "null", "&a ", "*a", '"\\U', "\x85"]
    loaded = 0
    for _ in range(600):
        text = with_password("p")
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.randrange(3) :]
        try:
            load_text(text)
            loaded += 1
        except ConfigError as error:
            assert str(error).isprintable()
    assert 0 < loaded < 600


def test_loading_settings_does_not_load_librdkafka():
    code = "import sys, app.config; sys.exit('confluent_kafka' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
