"""The gateway's settings as frozen values, each with its name in the file, range and default."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta

from app.config.addresses import Address, host_and_port, listen_url, origin_of
from app.config.console import ConsoleSettings
from app.config.quota import DEFAULT_QUOTA, Quota
from app.config.reader import SECRET, Setting, SettingsStruct
from app.config.rules import AccessRule
from app.config.values import Value

Count = Annotated[int, Meta(ge=1)]
Timeout = Annotated[float, Meta(ge=0.1, le=3600)]


def _url(value: Value) -> str:
    return value.url().geturl()


def _topic_name(value: Value) -> str:
    if not re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", value.word()):
        raise value.error("must be a Kafka topic name: up to 249 letters, digits, ., _ or -")
    return value.word()


def _choice(key: str, *, false: str, true: str) -> Setting:
    """A switch that is written as one of two words."""

    def parse(value: Value) -> bool:
        if value.word().lower() not in (false, true):
            raise value.error(f"must be {false} or {true}")
        return value.word().lower() == true

    return Setting(key, parse)


class ServerSettings(SettingsStruct, frozen=True):
    host: Annotated[str, Setting("baseUri", lambda uri: listen_url(uri).hostname)] = "0.0.0.0"
    port: Annotated[int, Setting("baseUri", lambda uri: listen_url(uri).port or 80)] = 8090
    #: The path without its trailing slash, so "" for the root.
    prefix: Annotated[str, Setting("baseUri", lambda uri: listen_url(uri).path)] = "/kafka"
    max_request_bytes: Annotated[Count, Setting("maxRequestSize")] = 24 * 1024 * 1024
    max_records: Annotated[Count, Setting("maxRecords")] = 200_000
    #: It can only shorten the gateway's own deadline for a reply.
    request_timeout_s: Annotated[Timeout, Setting("requestTimeout")] = 30.0
    #: With None, an upload is taken for as long as it makes progress.
    upload_timeout_s: Annotated[Timeout | None, Setting("uploadTimeout")] = None
    #: The most threads in each web worker. The minimum leaves some free for health checks.
    threads: Annotated[int, Meta(ge=8, le=8192), Setting("threads")] = 1536
    cors_origins: Annotated[
        tuple[str, ...], Setting("corsOrigins", origin_of, has_commas=True)
    ] = ()
    metrics_address: Annotated[Address | None, Setting("metricsAddress", host_and_port)] = None
    #: Run every check on mirrored traffic, store nothing, and refuse every post.
    rehearsal: Annotated[bool, Setting("rehearsal", variable="SERVER_REHEARSAL")] = False


class ProviderSettings(SettingsStruct, frozen=True):
    """An identity provider other than RADAR's."""

    #: The exact `iss` claim of its tokens.
    issuer: Annotated[str, Setting("issuer")]
    audiences: Annotated[tuple[str, ...], Setting("audience")]
    rules: tuple[AccessRule, ...]
    #: None means that OpenID discovery finds the keys.
    keys_url: Annotated[str | None, Setting("keysUrl", _url), SECRET] = None


class AuthSettings(SettingsStruct, frozen=True):
    resource_name: Annotated[str, Setting("resourceName")] = "res_gateway"
    issuers: Annotated[tuple[str, ...], Setting("issuer")] = ()
    check_source_id: Annotated[bool, Setting("checkSourceId")] = True
    authorize_list_topics: Annotated[bool, Setting("authorizeListTopics")] = True
    leeway_s: Annotated[float, Meta(ge=0, le=3600), Setting("leeway")] = 30.0
    allow_cookie: Annotated[bool, Setting("allowCookie")] = False
    #: `EcdsaJwtEnhancerFactory` mode: the RADAR-Project header names the caller's project.
    project_from_header: bool = False
    #: Complete URLs of key sets. ManagementPortal's `token_key` is put in front of them.
    key_urls: Annotated[tuple[str, ...], Setting("publicKeyUrls", _url), SECRET] = ()
    #: DER SubjectPublicKeyInfo of `publicKeys` and of the key store's certificate.
    static_keys: Annotated[tuple[bytes, ...], SECRET] = ()
    #: The rules for RADAR's tokens. Without any, those may write to every topic.
    rules: tuple[AccessRule, ...] = ()
    #: Log and count what `rules` would refuse, and let it through.
    report_only: Annotated[bool, Setting("reportOnly")] = False
    providers: tuple[ProviderSettings, ...] = ()

    @property
    def accepts_radar(self) -> bool:
        return bool(self.key_urls or self.static_keys)


class KafkaSettings(SettingsStruct, frozen=True):
    #: Complete librdkafka properties for each client.
    producer: Annotated[Mapping[str, str], SECRET]
    admin: Annotated[Mapping[str, str], SECRET]
    delivery_timeout_s: float
    metadata_timeout_s: float
    #: When the first of the clients' TLS certificates expires, if they have any.
    certificate_expiry_epoch_s: float | None
    #: Producer processes; None sizes the pool from the usable CPUs.
    producers: Annotated[Annotated[int, Meta(ge=1, le=256)] | None, Setting("producers")] = None
    #: How the name of each topic that gateways share begins.
    topic_prefix: Annotated[str, Setting("topicPrefix", _topic_name)] = "_sluicegate_"


class OAuthClient(SettingsStruct, frozen=True):
    token_url: Annotated[str, SECRET]
    client_id: str
    secret: Annotated[str, SECRET]
    scope: str | None = None


class BearerSettings(SettingsStruct, frozen=True):
    #: A fixed token, or the client that fetches one.
    login: Annotated[str | OAuthClient, SECRET]
    #: Further headers for each request to the registry.
    headers: Mapping[str, str]


class RegistrySettings(SettingsStruct, frozen=True):
    #: Base URLs with no trailing slash and no credentials, tried in order.
    urls: tuple[str, ...]
    credentials: Annotated[tuple[str, str] | None, SECRET] = None
    #: A PEM file of the authorities to trust; None uses the default ones.
    ca_file: str | None = None
    refresh_s: Annotated[float, Meta(ge=0.1, le=86400), Setting("schemaRefresh")] = 30.0
    #: Takes the place of `ca_file` for a trust store that is inline or in PKCS#12 form.
    ca_pem: Annotated[str | None, SECRET] = None
    #: The gateway's private key, followed by its chain of certificates.
    client_pem: Annotated[bytes | None, SECRET] = None
    bearer: BearerSettings | None = None


class RetrySettings(SettingsStruct, frozen=True):
    window_s: Annotated[
        float, Meta(ge=1, le=7 * 86400), Setting("window", variable="RETRIES_WINDOW")
    ] = 3600.0
    #: Treat the body's digest as the Idempotency-Key of a request that sends none.
    key_from_body: Annotated[bool, Setting("keyFromBody", variable="RETRIES_KEY_FROM_BODY")] = False


class QuarantineSettings(SettingsStruct, frozen=True):
    #: Whether every sender's invalid records are held, or nobody's. None holds participants' only.
    enabled: Annotated[bool | None, Setting("enabled", variable="QUARANTINE_ENABLED")] = None
    #: The topic in which version 0.1 or 0.2 held records.
    topic: Annotated[str | None, Setting("topic", _topic_name, "QUARANTINE_TOPIC")] = None

    @property
    def old_topic(self) -> str:
        """The topic to search for entries that version 0.1 or 0.2 has left.

        Without a setting, it is the name in the example files of those versions. Their Helm values
        gave it only to the gateway, as a variable, so an operator's command may not have it.
        """
        return self.topic or "sluicegate_quarantine"


class TopicSettings(SettingsStruct, frozen=True):
    #: Drop members that the schema lacks and bytes after a binary value, rather than refuse them.
    drop_unknown: Annotated[bool, _choice("unknownMembers", false="refuse", true="drop")] = False
    #: Keys are plain UTF-8 with no frame.
    string_keys: Annotated[bool, _choice("key", false="avro", true="string")] = False
    tombstones: Annotated[bool, Setting("tombstones")] = False


class Settings(SettingsStruct, frozen=True):
    server: ServerSettings
    auth: AuthSettings
    kafka: KafkaSettings
    registry: RegistrySettings
    retries: RetrySettings = RetrySettings()
    #: For each sender that is not a client, where no rule sets its own.
    quotas: Quota = DEFAULT_QUOTA
    quarantine: QuarantineSettings = QuarantineSettings()
    #: From the `activity` section, whose only setting this is.
    records_activity: Annotated[bool, Setting("enabled", variable="ACTIVITY_ENABLED")] = True
    console: ConsoleSettings = ConsoleSettings()
    #: Each pattern of topic names with the fields of `TopicSettings` that it sets, in file order.
    topics: tuple[tuple[str, Mapping[str, bool]], ...] = ()
    #: The OpenTelemetry exporters that get traces, by the names of their entry points.
    trace_exporters: tuple[str, ...] = ()
    #: What the operator should hear once at start-up, such as settings that are ignored.
    warnings: tuple[str, ...] = ()

    def is_public(self, topic: str) -> bool:
        """Gateways trust what is in their own topics, so no client may write to one."""
        is_internal = topic.startswith(("_", self.kafka.topic_prefix))
        return not is_internal and topic != self.quarantine.old_topic

    def topic(self, name: str) -> TopicSettings:
        """Each setting comes from the first pattern that matches the name and has that setting."""
        chosen: dict[str, bool] = {}
        for pattern, values in self.topics:
            if fnmatchcase(name, pattern):
                chosen = {**values, **chosen}
        return TopicSettings(**chosen) if chosen else _DEFAULT_TOPIC


_DEFAULT_TOPIC = TopicSettings()
