"""A job file, checked as far as is possible without sending anything."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from app.tokens.dil.jobfile import read_properties
from app.tokens.dil.master_keys import Keyring, load_keyring
from app.tokens.errors import BadConfiguration
from app.tokens.oauth.reply import MAX_LIFETIME_S, ReplyRules, load_reply_rules
from app.tokens.oauth.request import RequestTemplate, load_request
from app.tokens.store.layout import Layout, load_layout
from app.tokens.store.record import RecordRules, load_names, load_record_rules
from app.tokens.store.secondary import load_secondary_input
from app.tokens.transport import Timeouts

_CLASSES = {
    "source.class": "com.linkedin.cdi.source.HttpSource",
    "ms.extractor.class": "com.linkedin.cdi.extractor.JsonExtractor",
    "converter.classes": "org.apache.gobblin.converter.avro.JsonIntermediateToAvroConverter",
}


@dataclass(frozen=True, slots=True)
class Job:
    path: Path
    keyring: Keyring
    request: RequestTemplate
    timeouts: Timeouts
    reply_rules: ReplyRules
    record_rules: RecordRules
    layout: Layout
    reads_own_refresh_token: bool
    min_valid_s: int | None
    max_attempts: int
    max_retry_wait_s: int
    lock_timeout_s: int
    settings: Mapping[str, str] = field(repr=False)
    warnings: tuple[str, ...]


def load_job(path: Path) -> Job:
    properties = read_properties(path)
    for key, supported in _CLASSES.items():
        properties.choice(key, [supported], supported)
    properties.number("ms.work.unit.min.records", 0, 1)
    keyring = load_keyring(properties)
    layout = load_layout(properties, *load_names(properties))
    secondary = load_secondary_input(properties, keyring, layout.leaf)
    request = load_request(
        properties, keyring, secondary.parameters, reads_own_token=secondary.reads_own_refresh_token
    )
    record_rules = load_record_rules(properties, keyring, request.parameters)
    reply_rules = load_reply_rules(
        properties, record_rules.likely_token_paths(), request.refresh_parameter
    )
    record_rules.check_holds(reply_rules.token_paths)
    job = Job(
        path=path,
        keyring=keyring,
        request=request,
        timeouts=properties.json("ms.ssl", Timeouts, "{}"),
        reply_rules=reply_rules,
        record_rules=record_rules,
        layout=layout,
        reads_own_refresh_token=secondary.reads_own_refresh_token,
        min_valid_s=properties.number("sluicegate.min.valid.seconds", 0, MAX_LIFETIME_S),
        max_attempts=properties.number("sluicegate.max.attempts", 1, 10) or 3,
        max_retry_wait_s=properties.number("sluicegate.max.retry.wait.seconds", 1, 3600) or 30,
        lock_timeout_s=properties.number("sluicegate.lock.timeout.seconds", 1, 86400) or 600,
        settings=properties.used,
        warnings=tuple(properties.warnings),
    )
    for key in properties.unused("sluicegate."):
        raise BadConfiguration(f"{key}: is not a property of Sluicegate")
    return job
