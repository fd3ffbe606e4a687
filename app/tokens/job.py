"""A job file, checked as far as is possible without sending anything."""

import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from app.tokens.dil.jobfile import DefaultsFinder, find_defaults, read_properties
from app.tokens.dil.master_keys import MasterKeys, load_master_keys
from app.tokens.errors import TokenError, as_token_error
from app.tokens.oauth.consent import Consent, consent_in
from app.tokens.oauth.endpoints import Endpoints, load_endpoints
from app.tokens.oauth.issuer import Issuer, issuer_at
from app.tokens.oauth.reply import MAX_LIFETIME_S, ReplyRules, load_reply_rules
from app.tokens.oauth.request import RequestTemplate, load_request
from app.tokens.oauth.transport import HttpReply, Timeouts
from app.tokens.store.layout import Layout, load_layout
from app.tokens.store.record import RecordRules, load_record_rules
from app.tokens.store.secondary import load_secondary_input

_CLASSES = {
    "source.class": "com.linkedin.cdi.source.HttpSource",
    "ms.extractor.class": "com.linkedin.cdi.extractor.JsonExtractor",
    "converter.classes": "org.apache.gobblin.converter.avro.JsonIntermediateToAvroConverter",
}


@dataclass(frozen=True, slots=True)
class Job:
    path: Path
    # These are the job file, its includes and its defaults.
    files: tuple[str, ...]
    master_keys: MasterKeys
    request: RequestTemplate
    # The first is the job's own. A second is where its provider was before it moved.
    issuers: tuple[Issuer, ...]
    account_field: str
    endpoints: Endpoints
    timeouts: Timeouts
    reply_rules: ReplyRules
    record_rules: RecordRules
    layout: Layout
    reads_other_stores: bool
    min_valid_s: int | None
    max_attempts: int
    max_retry_wait_s: int
    lock_timeout_s: int
    settings: Mapping[str, str] = field(repr=False)
    warnings: Sequence[str]

    @property
    def origin(self) -> str:
        return self.issuers[0].origin

    @property
    def scope(self) -> str:
        return self.endpoints.scope or self.request.field("scope")

    def consent_in(self, reply: HttpReply) -> Consent:
        return consent_in(self.reply_rules.parse(reply)[0], self.account_field)


def load_jobs(paths: list[Path]) -> Iterator[tuple[Path, Job | TokenError]]:
    """Load one job at a time, so that memory does not grow with their number."""
    # Listing a directory of thousands of jobs for each of them would take quadratic time.
    defaults_in = cache(find_defaults)
    for path in paths:
        try:
            job: Job | TokenError = load_job(path, defaults_in)
        except Exception as error:
            job = as_token_error(error, path)
        yield path, job


def load_job(
    path: Path, defaults_in: DefaultsFinder = find_defaults, *, as_template: bool = False
) -> Job:
    properties = read_properties(path, defaults_in, as_template=as_template)
    for key, supported in _CLASSES.items():
        properties.choice(key, [supported], supported)
    properties.number("ms.work.unit.min.records", 0, 1)
    master_keys = load_master_keys(properties)
    layout = load_layout(properties)
    secondary = load_secondary_input(properties, master_keys, layout.leaf)
    endpoints = load_endpoints(properties)
    request = load_request(
        properties,
        master_keys,
        secondary.parameters,
        relies_on_state=secondary.reads_own_refresh_token or bool(endpoints.authorization_uri),
    )
    record_rules = load_record_rules(
        properties, master_keys, request.parameters, layout.file_access.mode
    )
    reply_rules = load_reply_rules(properties, record_rules.likely_token_paths(), request)
    record_rules.check_holds(reply_rules.token_paths)
    token_urls = filter(None, [request.build().url, endpoints.earlier_token_uri])
    job = Job(
        path=path,
        files=properties.files,
        master_keys=master_keys,
        request=request,
        issuers=tuple(issuer_at(url, request.client_id) for url in token_urls),
        account_field=properties.text("sluicegate.account.field"),
        endpoints=endpoints,
        timeouts=properties.json("ms.ssl", Timeouts, "{}"),
        reply_rules=reply_rules,
        record_rules=record_rules,
        layout=layout,
        reads_other_stores=secondary.reads_other_stores,
        min_valid_s=properties.number("sluicegate.min.valid.seconds", 0, MAX_LIFETIME_S),
        max_attempts=properties.number("sluicegate.max.attempts", 1, 10) or 3,
        max_retry_wait_s=properties.number("sluicegate.max.retry.wait.seconds", 1, 3600) or 30,
        lock_timeout_s=properties.number("sluicegate.lock.timeout.seconds", 1, 86400) or 600,
        settings=properties.used,
        warnings=properties.warnings,
    )
    properties.check_unknown_keys()
    key_file = master_keys.file
    if key_file and layout.file_access.mode & stat.S_IROTH and key_file.is_readable_by_all():
        properties.warnings.append(
            "writer.file.permissions: every user can read both the store and the key file, "
            "and so every token in the record; use a group"
        )
    return job
