"""Tries everything that the gateway depends on, and says what to fix. It writes nothing."""

from collections.abc import Generator, Iterator

from msgspec.structs import replace

from app.auth import Verifier
from app.check.auth import check_key_sources
from app.check.console import check_console
from app.check.finding import Finding
from app.check.kafka import check_kafka
from app.check.schemas import check_versions, gateway_subjects
from app.check.times import time_findings
from app.config import RegistrySettings, Settings
from app.registry.client import RegistryClient, RegistrySnapshot
from app.registry.errors import RegistryUnavailable, UnknownSchema


def check_services(settings: Settings, verifier: Verifier, *, in_full: bool) -> Iterator[Finding]:
    yield Finding("ok", "configuration", "the file is valid")
    for warning in settings.warnings:
        yield Finding("warning", "configuration", warning)
    subjects = yield from _registries(settings.registry)
    yield from check_key_sources(verifier)
    yield from check_kafka(settings, subjects, in_full=in_full)
    yield from time_findings(settings)
    yield from check_console(settings.console)
    if subjects:
        client, used = RegistrySnapshot(settings.registry), gateway_subjects(settings, subjects)
        yield from check_versions(settings, client, used, in_full=in_full)


def _registries(settings: RegistrySettings) -> Generator[Finding, None, set[str] | None]:
    subjects = None
    for url in settings.urls:
        try:
            subjects = set(RegistryClient(replace(settings, urls=(url,))).subjects())
        except (RegistryUnavailable, UnknownSchema) as error:
            fix = "Start it, or correct its URL, credentials or trust under kafka.serialization."
            yield Finding("problem", "registry", f"{url}: {error}", fix)
        else:
            yield Finding("ok", "registry", f"{url}: subjects: {len(subjects)}")
    return subjects
