"""The gateway's settings as frozen values. The defaults here are the documented ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from app.config.quota import DEFAULT_QUOTA, Quota
from app.config.rules import AccessRule


@dataclass(frozen=True, slots=True)
class ServerSettings:
    host: str = "0.0.0.0"
    port: int = 8090
    #: The path of `baseUri` without its trailing slash: "/kafka", or "" for the root.
    prefix: str = "/kafka"
    max_request_bytes: int = 24 * 1024 * 1024
    max_records: int = 200_000
    #: It can only shorten the gateway's own deadline for a reply.
    request_timeout_s: float = 30.0
    #: With None, an upload is taken for as long as it makes progress.
    upload_timeout_s: float | None = None
    #: The most threads in each web worker. One starts only when a request finds none free.
    threads: int = 1536
    cors_origins: tuple[str, ...] = ()
    metrics_address: tuple[str, int] | None = None
    #: Run every check on mirrored traffic, store nothing, and refuse every post.
    rehearsal: bool = False


@dataclass(frozen=True, slots=True)
class ProviderSettings:
    """An identity provider other than RADAR's."""

    #: The exact `iss` claim of its tokens.
    issuer: str
    audiences: tuple[str, ...]
    rules: tuple[AccessRule, ...]
    #: None means that OpenID discovery finds the keys.
    keys_url: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class AuthSettings:
    resource_name: str = "res_gateway"
    issuers: tuple[str, ...] = ()
    check_source_id: bool = True
    authorize_list_topics: bool = True
    leeway_s: float = 30.0
    allow_cookie: bool = False
    #: `EcdsaJwtEnhancerFactory` mode: the RADAR-Project header names the caller's project.
    project_from_header: bool = False
    #: Complete URLs of key sets, ManagementPortal's `token_key` among them.
    key_urls: tuple[str, ...] = field(default=(), repr=False)
    #: DER SubjectPublicKeyInfo of `publicKeys` and of the key store's certificate.
    static_keys: tuple[bytes, ...] = field(default=(), repr=False)
    #: The rules for RADAR's tokens. Without any, those may write to every topic.
    rules: tuple[AccessRule, ...] = ()
    #: Log and count what `rules` would refuse, and let it through.
    report_only: bool = False
    providers: tuple[ProviderSettings, ...] = ()

    @property
    def accepts_radar(self) -> bool:
        return bool(self.key_urls or self.static_keys)


@dataclass(frozen=True, slots=True)
class KafkaSettings:
    #: Complete librdkafka properties for each client.
    producer: Mapping[str, str] = field(repr=False)
    admin: Mapping[str, str] = field(repr=False)
    #: Producer processes; None sizes the pool from the usable CPUs.
    producers: int | None = None
    delivery_timeout_s: float = 120.0
    metadata_timeout_s: float = 6.0
    #: When the first of the clients' TLS certificates expires, if they have any.
    certificate_expiry_epoch_s: float | None = None


@dataclass(frozen=True, slots=True)
class OAuthClient:
    token_url: str = field(repr=False)
    client_id: str
    secret: str = field(repr=False)
    scope: str | None = None


@dataclass(frozen=True, slots=True)
class BearerSettings:
    #: A fixed token, or the client that fetches one.
    login: str | OAuthClient = field(repr=False)
    #: Further headers for each request to the registry.
    headers: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class RegistrySettings:
    #: Base URLs with no trailing slash and no credentials, tried in order.
    urls: tuple[str, ...]
    credentials: tuple[str, str] | None = field(default=None, repr=False)
    #: A PEM file of the authorities to trust; None uses the default ones.
    ca_file: str | None = None
    refresh_s: float = 30.0
    #: Takes the place of `ca_file` for a trust store that is inline or in PKCS#12 form.
    ca_pem: str | None = field(default=None, repr=False)
    #: The gateway's private key, followed by its chain of certificates.
    client_pem: bytes | None = field(default=None, repr=False)
    bearer: BearerSettings | None = None


@dataclass(frozen=True, slots=True)
class RetrySettings:
    window_s: float = 3600.0
    #: Treat the body's digest as the Idempotency-Key of a request that sends none.
    key_from_body: bool = False


@dataclass(frozen=True, slots=True)
class QuarantineSettings:
    topic: str | None = None
    #: Whether a 200 may rest on a topic whose entries Kafka deletes after a time or a size.
    accept_expiry: bool = False


@dataclass(frozen=True, slots=True)
class TopicSettings:
    #: Drop members that the schema lacks and bytes after a binary value, rather than refuse them.
    drop_unknown: bool = False
    #: Keys are plain UTF-8 with no frame.
    string_keys: bool = False
    tombstones: bool = False


@dataclass(frozen=True, slots=True)
class OidcSettings:
    issuer: str
    client_id: str
    #: None for a public client.
    client_secret: str | None = field(repr=False)
    scope: str


@dataclass(frozen=True, slots=True)
class ConsoleSettings:
    address: tuple[str, int] = ("127.0.0.1", 8091)
    #: The scheme, host and port of `console.url`, and its path without a trailing slash.
    origin: str | None = None
    prefix: str = ""
    oidc: OidcSettings | None = None


@dataclass(frozen=True, slots=True)
class Settings:
    server: ServerSettings
    auth: AuthSettings
    kafka: KafkaSettings
    registry: RegistrySettings
    retries: RetrySettings = RetrySettings()
    #: For each sender that is not a client, where no rule sets its own.
    quotas: Quota = DEFAULT_QUOTA
    quarantine: QuarantineSettings = QuarantineSettings()
    records_activity: bool = True
    console: ConsoleSettings = ConsoleSettings()
    #: Each pattern of topic names with the fields of `TopicSettings` that it sets, in file order.
    topics: tuple[tuple[str, Mapping[str, bool]], ...] = ()
    #: The OpenTelemetry exporters that get traces, by the names of their entry points.
    trace_exporters: tuple[str, ...] = ()
    #: What the operator should hear once at start-up, such as settings that are ignored.
    warnings: tuple[str, ...] = ()

    def topic(self, name: str) -> TopicSettings:
        """Each setting comes from the first pattern that matches the name and has that setting."""
        chosen: dict[str, bool] = {}
        for pattern, values in self.topics:
            if fnmatchcase(name, pattern):
                chosen = {**values, **chosen}
        return TopicSettings(**chosen) if chosen else _DEFAULT_TOPIC


_DEFAULT_TOPIC = TopicSettings()
