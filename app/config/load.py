"""Find the gateway's file and read each of its sections."""

import os
from pathlib import Path

from msgspec.structs import replace

from app.config.auth import read_auth
from app.config.console import read_console
from app.config.document import Section, read_document
from app.config.errors import ConfigError
from app.config.kafka import read_kafka
from app.config.quota import DEFAULT_QUOTA, Quota
from app.config.reader import Environ, read_section, read_values
from app.config.registry import read_registry
from app.config.settings import (
    QuarantineSettings,
    RegistrySettings,
    RetrySettings,
    ServerSettings,
    Settings,
    TopicSettings,
)
from app.config.telemetry import read_trace_exporters
from app.config.values import Value

DEFAULT_PATHS = (Path("gateway.yml"), Path("/etc/radar-gateway/gateway.yml"))


def load_settings(path: str | Path | None = None, environ: Environ = os.environ) -> Settings:
    """Read `path`, else GATEWAY_CONFIG, else the first default file. Raises `ConfigError`."""
    warnings: list[str] = []
    more = Value("GATEWAY_SETTINGS", environ.get("GATEWAY_SETTINGS", ""))
    root = read_document(_locate(path, environ), more, warnings)
    resource_config = root.value("resourceConfig")
    server, auth, kafka = root.section("server"), root.section("auth"), root.section("kafka")
    retries, quarantine = root.section("retries"), root.section("quarantine")
    quotas = root.section("quotas")
    topics = tuple(
        (pattern, read_values(section, TopicSettings, environ))
        for pattern, section in root.patterns("topics")
    )
    activity, console = root.section("activity"), root.section("console")
    # A misspelt section is reported as such, before the settings that then seem to be missing.
    root.close()
    serialization = kafka.section("serialization")
    # `kafka.schemaRefresh` is a setting of the registry. `read_kafka` reads the other keys.
    refresh = read_values(kafka, RegistrySettings, environ, close=False)
    return Settings(
        server=_read_server(server, environ),
        kafka=read_kafka(kafka, environ),
        registry=replace(read_registry(serialization, environ), **refresh),
        auth=read_auth(auth, resource_config, environ),
        retries=read_section(retries, RetrySettings, environ),
        quarantine=_read_quarantine(quarantine, environ),
        quotas=replace(DEFAULT_QUOTA, **read_values(quotas, Quota, environ)),
        **read_values(activity, Settings, environ),
        console=read_console(console, environ),
        topics=topics,
        trace_exporters=read_trace_exporters(environ, warnings),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _locate(path: str | Path | None, environ: Environ) -> Path:
    if named := path or environ.get("GATEWAY_CONFIG"):
        return Path(named)
    for candidate in DEFAULT_PATHS:
        if os.path.lexists(candidate):
            return candidate
    places = " or ".join(map(str, DEFAULT_PATHS))
    raise ConfigError(f"GATEWAY_CONFIG is not set, and there is no {places}")


def _read_server(section: Section, environ: Environ) -> ServerSettings:
    section.ignore("maxRequests", "server.threads and WEB_CONCURRENCY bound the requests")
    section.ignore("isJmxEnabled", "there is no JMX; see server.metricsAddress")
    settings = read_section(section, ServerSettings, environ)
    if settings.rehearsal:
        section.warnings.append(
            "server.rehearsal is on: this gateway stores nothing, and refuses every post"
        )
    return settings


def _read_quarantine(section: Section, environ: Environ) -> QuarantineSettings:
    section.ignore("acceptExpiry", "entries never expire")
    stated = read_values(section, QuarantineSettings, environ)
    if "topic" in stated:
        stated.setdefault("enabled", True)
    return QuarantineSettings(**stated)
