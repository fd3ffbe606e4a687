"""The gateway's settings as frozen values. The defaults here are the documented ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class ServerSettings:
    host: str = "0.0.0.0"
    port: int = 8090
    #: The path of `baseUri` without its trailing slash: "/kafka", or "" for the root.
    prefix: str = "/kafka"
    max_request_bytes: int = 24 * 1024 * 1024
    max_records: int = 200_000
    request_timeout_s: float = 30.0
    upload_timeout_s: float = 60.0
    #: Threads in each web worker.
    threads: int = 32
    cors_origins: tuple[str, ...] = ()
    metrics_address: tuple[str, int] | None = None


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


@dataclass(frozen=True, slots=True)
class KafkaSettings:
    #: Complete librdkafka properties for each client.
    producer: Mapping[str, str] = field(repr=False)
    admin: Mapping[str, str] = field(repr=False)
    #: Producer processes; None sizes the pool from the usable CPUs.
    producers: int | None = None
    max_block_s: float = 6.0
    delivery_timeout_s: float = 6.0
    metadata_timeout_s: float = 6.0


@dataclass(frozen=True, slots=True)
class RegistrySettings:
    #: Base URLs with no trailing slash and no credentials, tried in order.
    urls: tuple[str, ...]
    credentials: tuple[str, str] | None = field(default=None, repr=False)
    #: A PEM file of the authorities to trust; None uses the default ones.
    ca_file: str | None = None
    refresh_s: float = 30.0


@dataclass(frozen=True, slots=True)
class RetrySettings:
    window_s: float = 3600.0
    #: Treat the body's digest as the Idempotency-Key of a request that sends none.
    key_from_body: bool = False


@dataclass(frozen=True, slots=True)
class Settings:
    server: ServerSettings
    auth: AuthSettings
    kafka: KafkaSettings
    registry: RegistrySettings
    retries: RetrySettings = RetrySettings()
    quarantine_topic: str | None = None
    #: What the operator should hear once at start-up, such as settings that are ignored.
    warnings: tuple[str, ...] = ()
