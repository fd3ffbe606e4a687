"""Find the gateway's file and read each of its sections."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from app.config.auth import read_auth
from app.config.console import read_console
from app.config.document import Section, read_document
from app.config.errors import ConfigError
from app.config.kafka import read_kafka
from app.config.quota import DEFAULT_QUOTA, Quota, read_limit
from app.config.registry import read_registry
from app.config.server import read_server
from app.config.settings import QuarantineSettings, RetrySettings, Settings
from app.config.telemetry import read_trace_exporters
from app.config.topics import read_topics
from app.config.values import Value

DEFAULT_PATHS = (Path("gateway.yml"), Path("/etc/radar-gateway/gateway.yml"))


def load_settings(
    path: str | Path | None = None, environ: Mapping[str, str] = os.environ
) -> Settings:
    """Read `path`, else GATEWAY_CONFIG, else the first default file. Raises `ConfigError`."""
    warnings: list[str] = []
    root = read_document(_locate(path, environ), warnings)
    resource_config = root.value("resourceConfig")
    server, auth, kafka = root.section("server"), root.section("auth"), root.section("kafka")
    retries, quarantine = root.section("retries"), root.section("quarantine")
    quotas = root.section("quotas")
    topics = read_topics(root.patterns("topics"))
    activity, console = root.section("activity"), root.section("console")
    # A misspelt section is reported as such, before the settings that then seem to be missing.
    root.close()
    serialization = kafka.section("serialization")
    schema_refresh = kafka.value("schemaRefresh")
    rehearsal = _overridden(server.value("rehearsal"), "SERVER_REHEARSAL", environ)
    return Settings(
        server=read_server(server, rehearsal),
        kafka=read_kafka(kafka, environ),
        registry=read_registry(serialization, schema_refresh, environ),
        auth=read_auth(auth, resource_config, environ),
        retries=_read_retries(retries, environ),
        quarantine=_read_quarantine(quarantine, environ),
        quotas=_read_quotas(quotas, environ),
        records_activity=_read_activity(activity, environ),
        console=read_console(console, environ),
        topics=topics,
        trace_exporters=read_trace_exporters(environ, warnings),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _locate(path: str | Path | None, environ: Mapping[str, str]) -> Path:
    if named := path or environ.get("GATEWAY_CONFIG"):
        return Path(named)
    for candidate in DEFAULT_PATHS:
        if os.path.lexists(candidate):
            return candidate
    places = " or ".join(map(str, DEFAULT_PATHS))
    raise ConfigError(f"GATEWAY_CONFIG is not set, and there is no {places}")


def _overridden(value: Value | None, variable: str, environ: Mapping[str, str]) -> Value | None:
    """For the sections that the templates of RADAR's Helm chart cannot write."""
    return Value(variable, environ[variable]) if environ.get(variable) else value


def _read_retries(section: Section, environ: Mapping[str, str]) -> RetrySettings:
    default = RetrySettings()
    window = _overridden(section.value("window"), "RETRIES_WINDOW", environ)
    from_body = _overridden(section.value("keyFromBody"), "RETRIES_KEY_FROM_BODY", environ)
    settings = RetrySettings(
        window_s=window.number(1, 7 * 86400) if window else default.window_s,
        key_from_body=from_body.boolean() if from_body else default.key_from_body,
    )
    section.close()
    return settings


def _read_quotas(section: Section, environ: Mapping[str, str]) -> Quota:
    records = _overridden(section.value("recordsPerMinute"), "QUOTAS_RECORDS_PER_MINUTE", environ)
    size = _overridden(section.value("bytesPerMinute"), "QUOTAS_BYTES_PER_MINUTE", environ)
    section.close()
    return Quota(
        read_limit(records) if records else DEFAULT_QUOTA.records_per_minute,
        read_limit(size) if size else DEFAULT_QUOTA.bytes_per_minute,
    )


def _read_activity(section: Section, environ: Mapping[str, str]) -> bool:
    enabled = _overridden(section.value("enabled"), "ACTIVITY_ENABLED", environ)
    section.close()
    return enabled.boolean() if enabled else True


def _read_quarantine(section: Section, environ: Mapping[str, str]) -> QuarantineSettings:
    topic = _overridden(section.value("topic"), "QUARANTINE_TOPIC", environ)
    accept = _overridden(section.value("acceptExpiry"), "QUARANTINE_ACCEPT_EXPIRY", environ)
    section.close()
    if topic is None:
        return QuarantineSettings()
    if not re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", topic.word()):
        raise topic.error("must be a Kafka topic name: up to 249 letters, digits, ., _ or -")
    return QuarantineSettings(topic.word(), accept.boolean() if accept else False)
