"""The `server` section."""

import re
from dataclasses import replace

from app.config.document import Section
from app.config.settings import ServerSettings
from app.config.values import Value

#: Uploads are admitted to only some of the threads, so that health checks always find one.
MIN_THREADS = 8


def read_server(section: Section, rehearsal: Value | None) -> ServerSettings:
    default = ServerSettings()
    settings = replace(
        section.get("baseUri", _address, default),
        max_request_bytes=section.get("maxRequestSize", _count, default.max_request_bytes),
        max_records=section.get("maxRecords", _count, default.max_records),
        request_timeout_s=section.get("requestTimeout", _seconds, default.request_timeout_s),
        upload_timeout_s=section.get("uploadTimeout", _seconds, default.upload_timeout_s),
        threads=section.get("threads", lambda v: v.integer(MIN_THREADS, 8192), default.threads),
        cors_origins=tuple(
            origin_of(item) for value in section.values("corsOrigins") for item in value.split()
        ),
        metrics_address=section.get("metricsAddress", host_and_port, None),
        rehearsal=rehearsal.boolean() if rehearsal else default.rehearsal,
    )
    section.ignore("maxRequests", "server.threads and WEB_CONCURRENCY bound the requests")
    section.ignore("isJmxEnabled", "there is no JMX; see server.metricsAddress")
    if settings.rehearsal:
        section.warnings.append(
            "server.rehearsal is on: this gateway stores nothing, and refuses every post"
        )
    section.close()
    return settings


def _count(value: Value) -> int:
    return value.integer(1)


def _seconds(value: Value) -> float:
    return value.number(0.1, 3600)


def _address(value: Value) -> ServerSettings:
    url = value.base_url()
    if url.scheme == "https":
        raise value.error("must start with http://; the proxy in front of the gateway does TLS")
    if url.username is not None:
        raise value.error("must not hold credentials")
    # The path becomes part of Flask's routing rules, where < and > have a meaning.
    if not re.fullmatch(r"(/(?!\.\.?(/|$))[\w.~-]+)*", url.path, re.ASCII):
        raise value.error("must have a path of letters, digits and . _ ~ - between single slashes")
    return ServerSettings(host=url.hostname or "", port=url.port or 80, prefix=url.path)


def origin_of(value: Value) -> str:
    """The origin as a browser sends it."""
    match = re.fullmatch(
        r"([a-z][a-z0-9+.-]*)://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?", value.text.lower()
    )
    if not match:
        raise value.error("must be an origin such as https://app.example.org, with no path or *")
    scheme, host, port = match.groups("")
    is_implied = (scheme, port) in (("http", ":80"), ("https", ":443"))
    return f"{scheme}://{host}{'' if is_implied else port}"


def host_and_port(value: Value) -> tuple[str, int]:
    match = re.fullmatch(r"(?:([\w.-]+)|\[([0-9a-fA-F:]+)\]):([0-9]{1,5})", value.word())
    if not match or not 0 < int(match[3]) < 65536:
        raise value.error("must be host:port, such as 127.0.0.1:9100")
    return match[1] or match[2], int(match[3])
