"""The server, auth, registry, retries and quarantine settings."""

import pytest

from app.config import RegistrySettings, RetrySettings, ServerSettings

URL = "schema.registry.url"


def test_every_key_of_our_own_is_read(load):
    settings = load(
        server={
            "baseUri": "http://[::1]:9000/a/b/",
            "maxRequestSize": 1000,
            "maxRecords": 5,
            "requestTimeout": 9,
            "uploadTimeout": 2.5,
            "threads": 8,
            "corsOrigins": ["HTTPS://App.example.org:443/", "capacitor://localhost"],
            "metricsAddress": "127.0.0.1:9100",
        },
        auth={"leeway": 0, "allowCookie": "Yes", "issuer": ["a", "b"], "checkSourceId": False},
        kafka={"producers": 3, "schemaRefresh": 5},
        retries={"window": 60, "keyFromBody": True},
        quarantine={"topic": "refused"},
    )
    origins = ("https://app.example.org", "capacitor://localhost")
    assert settings.server == ServerSettings(
        "::1", 9000, "/a/b", 1000, 5, 9, 2.5, 8, origins, ("127.0.0.1", 9100)
    )
    auth = settings.auth
    assert (auth.leeway_s, auth.allow_cookie, auth.check_source_id) == (0, True, False)
    assert auth.issuers == ("a", "b")
    assert (settings.kafka.producers, settings.registry.refresh_s) == (3, 5)
    assert settings.retries == RetrySettings(60, True)
    assert settings.quarantine.topic == "refused"


def test_a_base_uri_at_the_root_has_no_prefix(load):
    assert load(server={"baseUri": "http://localhost:1/"}).server.prefix == ""


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("server", "baseUri", "0.0.0.0:8090"),
        ("server", "baseUri", "https://0.0.0.0:8090/"),
        ("server", "baseUri", "http://0.0.0.0:99999/"),
        ("server", "baseUri", "http://0.0.0.0:8090/<x>/"),
        ("server", "maxRequestSize", "24M"),
        ("server", "maxRequestSize", "0100"),
        ("server", "maxRequestSize", 1.5),
        ("server", "maxRecords", 0),
        ("server", "requestTimeout", "nan"),
        ("server", "threads", 7),
        ("server", "corsOrigins", "*"),
        ("server", "corsOrigins", "https://a.org/app"),
        ("server", "metricsAddress", 9100),
        ("auth", "checkSourceId", "maybe"),
        ("auth", "issuer", ""),
        ("auth", "leeway", -1),
        ("auth", "publicKeyUrls", "file:///keys.json"),
        ("auth", "managementPortalUrl", "http://mp/?a=b"),
        ("kafka", "producers", 0),
        ("kafka", "schemaRefresh", 0),
        ("retries", "window", 0),
        ("quarantine", "topic", "two words"),
    ],
)
def test_a_wrong_value_is_refused_by_name(refusal, section, key, value):
    assert refusal(**{section: {key: value}}).startswith(f"{section}.{key} ")


def test_each_required_setting_is_named_when_missing(refusal):
    assert "producer.bootstrap.servers is missing" in refusal(producer={"bootstrap.servers": None})
    assert f"{URL} is missing" in refusal(serialization={URL: None})
    assert "auth needs a source of keys" in refusal(auth={"managementPortalUrl": None})


def test_ignored_settings_are_each_named_once(load):
    settings = load(
        server={"maxRequests": 200, "isJmxEnabled": True},
        kafka={"poolSize": 20},
        producer={"ssl.protocol": "TLSv1.3"},
        serialization={"auto.register.schemas": False},
    )
    assert sorted(warning.partition(" is ignored")[0] for warning in settings.warnings) == [
        "kafka.poolSize",
        "kafka.producer.ssl.protocol",
        "kafka.serialization.auto.register.schemas",
        "server.isJmxEnabled",
        "server.maxRequests",
    ]


def test_only_the_ecdsa_mode_takes_the_project_from_a_header(load, refusal):
    package = "org.radarbase.gateway.inject."
    assert not load(
        resourceConfig=package + "ManagementPortalEnhancerFactory"
    ).auth.project_from_header
    settings = load(resourceConfig=package + "EcdsaJwtEnhancerFactory")
    assert settings.auth.project_from_header
    assert "RADAR-Project" in settings.warnings[0]
    assert refusal(resourceConfig="com.example.Own").startswith("resourceConfig must be")


@pytest.mark.parametrize("urls", ["http://a/, https://b/sr", ["http://a/", "https://b/sr"]])
def test_registry_urls_are_a_list_or_separated_by_commas(load, urls):
    assert load(serialization={URL: urls}).registry == RegistrySettings(
        ("http://a", "https://b/sr")
    )


@pytest.mark.parametrize(
    "entries",
    [
        {"serialization": {"basic.auth.user.info": "u:p:@"}},
        {"serialization": {URL: "http://u:p%3A%40@sr:8081"}},
        {"environ": {"KAFKA_SERIALIZATION_BASIC_AUTH_USER_INFO": "u:p:@\n"}},
        {
            "serialization": {
                "schema.registry.basic.auth.user.info": "u:p:@",
                "basic.auth.user.info": "other:x",
                "basic.auth.credentials.source": "USER_INFO",
            }
        },
    ],
)
def test_registry_credentials_are_found_and_kept_out_of_the_url(load, entries):
    assert load(**entries).registry == RegistrySettings(("http://sr:8081",), ("u", "p:@"))


@pytest.mark.parametrize(
    "key",
    [
        "basic.auth.user.info",
        "bearer.auth.credentials.source",
        "schema.registry.ssl.keystore.location",
        "schema.registry.ssl.endpoint.identification.algorithm",
        "proxy.host",
        "value.subject.name.strategy",
    ],
)
def test_a_registry_setting_that_cannot_be_honoured_is_refused(refusal, key):
    message = refusal(serialization={key: "hunter2"})
    assert message.startswith(f"kafka.serialization.{key} ") and "hunter2" not in message


def test_the_environment_overrides_retries_and_quarantine(load):
    environ = {"QUARANTINE_TOPIC": "held", "RETRIES_KEY_FROM_BODY": "true", "RETRIES_WINDOW": "60"}
    settings = load(environ, quarantine={"topic": "other"}, retries={"window": 5})
    assert settings.quarantine.topic == "held"
    assert (settings.retries.key_from_body, settings.retries.window_s) == (True, 60)


def test_the_quota_variables_leave_a_rules_own_quota_alone(load):
    rule = {"when": {}, "topics": "t", "quotas": {"recordsPerMinute": 5}}
    settings = load({"QUOTAS_RECORDS_PER_MINUTE": "7"}, auth={"rules": [rule]})
    assert settings.quotas.records_per_minute == 7
    assert settings.auth.rules[0].quota.records_per_minute == 5


@pytest.mark.parametrize(
    ("environ", "section", "enabled"),
    [
        ({}, {}, None),
        ({}, {"topic": "held"}, True),
        ({"QUARANTINE_TOPIC": "held"}, {}, True),
        ({}, {"topic": "held", "enabled": False}, False),
        ({"QUARANTINE_ENABLED": "false"}, {"enabled": True}, False),
    ],
)
def test_an_old_quarantine_topic_turns_quarantine_on_for_all(load, environ, section, enabled):
    assert load(environ, quarantine=section).quarantine.enabled is enabled


def test_accept_expiry_is_ignored_with_a_warning(load):
    (warning,) = load(quarantine={"topic": "held", "acceptExpiry": True}).warnings
    assert "acceptExpiry" in warning and "never expire" in warning


@pytest.mark.parametrize(
    ("section", "key", "expected"),
    [
        ("server", "maxRecords", "a whole number from 1 to 2147483647"),
        ("server", "threads", "a whole number from 8 to 8192"),
        ("server", "uploadTimeout", "a number from 0.1 to 3600"),
        ("kafka", "producers", "a whole number from 1 to 256"),
        ("retries", "window", "a number from 1 to 604800"),
    ],
)
def test_a_number_out_of_range_is_refused_with_the_range(refusal, section, key, expected):
    assert refusal(**{section: {key: 0}}) == f"{section}.{key} must be {expected}"


MORE_SETTINGS = """\
auth:
  checkSourceId: false
  publicKeyUrls: [http://new/keys]
  rules: [{when: {client_id: fitbit}, topics: "connect_*"}]
  providers: [{issuer: "http://shop", audience: api, rules: [{when: {}, topics: orders}]}]
  managementPortalUrl:
topics:
  orders: {key: string}
server:
"""


def test_a_variable_adds_sections_and_replaces_only_the_values_and_lists_that_it_has(load):
    auth = {"checkSourceId": True, "leeway": 5, "publicKeyUrls": ["http://old/keys"]}

    settings = load({"GATEWAY_SETTINGS": MORE_SETTINGS}, auth=auth, server={"threads": 9})

    assert settings.auth.key_urls == ("http://mp:8080/mp/oauth/token_key", "http://new/keys")
    assert (settings.auth.check_source_id, settings.auth.leeway_s) == (False, 5)
    assert settings.auth.rules[0].topics == ("connect_*",)
    assert settings.auth.providers[0].issuer == "http://shop"
    assert settings.topic("orders").string_keys and settings.server.threads == 9


def test_that_variable_may_hold_only_comments(load):
    assert load({"GATEWAY_SETTINGS": "# Nothing yet\n"}) == load()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("/etc/more.yml", "GATEWAY_SETTINGS must hold sections of the file as YAML"),
        ("auth: {leeway: 1", "GATEWAY_SETTINGS is not valid YAML: line 1"),
        ("auth: {rule: []}", "auth.rule is not a setting; did you mean rules?"),
    ],
)
def test_a_slip_in_that_variable_is_named(refusal, text, message):
    assert refusal(environ={"GATEWAY_SETTINGS": text}).startswith(message)
