"""What `check` says about the clients that still send each version of a subject.

Each version goes through the gateway's own `Catalog.route`, so the two cannot disagree.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple, TypeVar

from app.check.finding import Fault, Finding, listed, untrusted
from app.codec.errors import Unmappable
from app.codec.schema.mapping import plan_mapping
from app.codec.schema.types import Record
from app.config import Settings
from app.overload.deadline import Deadline
from app.registry.catalog import Catalog, Version
from app.registry.client import RegistryClient
from app.registry.errors import (
    RegistryUnavailable,
    UnknownSchema,
    UnreadableSchema,
    UnusableSchema,
)

T = TypeVar("T")

_PARALLEL_SUBJECTS = 8
_LATEST, _MAPPED, _AS_SENT, _REFUSED = "latest", "mapped", "stored as sent", "refused"
_SCHEMA_ERRORS = (UnknownSchema, UnreadableSchema, UnusableSchema)


class _Verdict(NamedTuple):
    """What becomes of a record that is sent in one version."""

    fate: str
    #: The rest of the sentence that reports this verdict. It does not name the subject.
    detail: str = ""
    fault: Fault | None = None


def ask_each(ask: Callable[[str], T], names: list[str]) -> dict[str, T]:
    """Return the answer for each subject or topic. Several are asked about at a time."""
    with ThreadPoolExecutor(_PARALLEL_SUBJECTS) as threads:
        return dict(zip(names, threads.map(ask, names), strict=True))


def gateway_subjects(settings: Settings, subjects: Iterable[str]) -> list[str]:
    """Return the subjects that a post to some topic could use."""

    def is_used(subject: str) -> bool:
        topic, _, side = subject.rpartition("-")
        if not topic or not settings.is_public(topic):
            return False
        return side == "value" or (side == "key" and not settings.topic(topic).string_keys)

    return sorted(filter(is_used, subjects))


def unlisted_subjects(client: RegistryClient, topics: Iterable[str], known: set[str]) -> set[str]:
    """Find the topics' subjects that the registry serves but does not list.

    These are aliases, and subjects that exist only in a context.
    """

    def is_served(subject: str) -> bool:
        with suppress(RegistryUnavailable):
            return client.has_subject(subject)
        return False

    wanted = list({f"{topic}-{side}" for topic in topics for side in ("key", "value")} - known)
    return {subject for subject, served in ask_each(is_served, wanted).items() if served}


def key_fields(client: RegistryClient, topics: list[str]) -> dict[str, set[str]]:
    """Return the field names of each topic's latest key schema, if it has one that can be read."""

    def fields_of(topic: str) -> set[str] | None:
        with suppress(RegistryUnavailable, UnknownSchema):
            root = client.version(f"{topic}-key", None).schema.root
            return set(root.fields) if isinstance(root, Record) else set()
        return None

    found = ask_each(fields_of, topics)
    return {topic: fields for topic, fields in found.items() if fields is not None}


def registry_problem(text: str) -> Finding:
    certificate = untrusted("registry", text, "kafka.serialization.ssl.ca.location")
    return certificate or Fault.REGISTRY_UNAVAILABLE.found("registry", text)


def check_versions(
    settings: Settings, client: RegistryClient, subjects: list[str], *, in_full: bool
) -> Iterator[Finding]:
    """Report subjects with the same verdicts together, and omit a latest version that works."""
    catalog = Catalog(settings.registry, client)
    try:
        tried = ask_each(lambda name: _try_subject(catalog, client, name), subjects)
    except RegistryUnavailable as error:
        yield registry_problem(f"the schemas were not tried: {error}")
        return
    sharing: dict[tuple[_Verdict, tuple[int, ...]], list[str]] = defaultdict(list)
    totals: Counter[str] = Counter()
    for subject, verdicts in tried.items():
        for verdict, numbers in verdicts.items():
            totals[verdict.fate] += len(numbers)
            if verdict.fate != _LATEST:
                sharing[verdict, tuple(numbers)].append(subject)
    counts = ", ".join(f"{f}: {totals[f]}" for f in (_LATEST, _MAPPED, _AS_SENT, _REFUSED))
    yield Finding("ok", "schemas", f"subjects: {len(subjects)}; their versions are {counts}")
    for (verdict, versions), names in sharing.items():
        which = ", ".join(map(str, versions))
        which = f"version {which} is" if len(versions) == 1 else f"versions {which} are"
        where = listed(names, in_full=in_full or verdict.fault is not None)
        text = f"{where}: {which} {verdict.fate}{verdict.detail}"
        yield (
            verdict.fault.found("schemas", text)
            if verdict.fault
            else Finding("ok", "schemas", text)
        )


def _try_subject(
    catalog: Catalog, client: RegistryClient, subject: str
) -> dict[_Verdict, list[int]]:
    verdicts: dict[_Verdict, list[int]] = defaultdict(list)
    # The subject may have been deleted since it was listed.
    with suppress(UnknownSchema):
        live = client.version_numbers(subject)
        for number in sorted({*live, *client.version_numbers(subject, with_deleted=True)}):
            deleted = number not in live
            schema_id = client.id_of(subject, number, deleted=deleted)
            verdict = _try_version(catalog, subject, number, schema_id, deleted=deleted)
            verdicts[verdict].append(number)
    return verdicts


def _try_version(
    catalog: Catalog, subject: str, number: int, schema_id: int, *, deleted: bool
) -> _Verdict:
    try:
        # JSON names its schema by id, and a RecordSet by version.
        route = catalog.route(subject, schema_id, time.monotonic(), Deadline())
        with suppress(UnknownSchema):
            catalog.route(subject, Version(number), time.monotonic(), Deadline(), is_binary=True)
    except _SCHEMA_ERRORS as error:
        # A registry may hold schemas of other formats, which were never meant for the gateway.
        is_expected = deleted or isinstance(error, UnknownSchema)
        reason = str(error).replace(subject, "the subject")
        detail = f" ({'deleted' if deleted else 'every post'}): {reason}"
        return _Verdict(
            _REFUSED, detail, Fault.RETIRED_VERSION if is_expected else Fault.REFUSED_VERSION
        )
    if deleted:
        return _Verdict(
            _MAPPED, " in JSON, but refused in a RecordSet (deleted)", Fault.RETIRED_VERSION
        )
    latest = catalog.versions(subject)[0]
    if schema_id == latest.id:
        return _Verdict(_LATEST)
    if route.stored.id == latest.id:
        return _Verdict(_MAPPED, f" to version {latest.version}")
    try:
        plan_mapping(route.stored.schema, latest.schema, foreign=False)
    except Unmappable as obstacle:
        return _Verdict(_AS_SENT, f", because in version {latest.version} {obstacle}")
    return _Verdict(_AS_SENT)
