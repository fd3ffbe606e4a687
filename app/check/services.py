"""Tries everything that the gateway depends on, and says what to fix. It writes nothing."""

from collections.abc import Generator, Iterator

from msgspec.structs import replace

from app.auth import Verifier
from app.check.auth import check_key_sources
from app.check.console import check_console
from app.check.finding import Fault, Finding
from app.check.kafka import check_kafka
from app.check.login import check_login
from app.check.schemas import check_versions, gateway_subjects, registry_problem
from app.check.times import time_findings
from app.config import RegistrySettings, Settings
from app.registry.client import RegistryClient, RegistrySnapshot
from app.registry.errors import RegistryUnavailable, UnknownSchema


def check_services(
    settings: Settings, verifier: Verifier, *, in_full: bool, send_test: bool
) -> Iterator[Finding]:
    yield Finding("ok", "configuration", "the file is valid")
    for warning in settings.warnings:
        yield Fault.DOUBTFUL_SETTING.found("configuration", warning)
    subjects = yield from _registries(settings.registry)
    registry = RegistrySnapshot(settings.registry)
    yield from check_key_sources(verifier)
    yield from check_kafka(settings, registry, subjects, in_full=in_full)
    yield from time_findings(settings)
    yield from check_login(settings.console)
    yield from check_console(settings.console, send_test=send_test)
    if subjects:
        used = gateway_subjects(settings, subjects)
        yield from check_versions(settings, registry, used, in_full=in_full)


def _registries(settings: RegistrySettings) -> Generator[Finding, None, set[str] | None]:
    subjects = None
    for url in settings.urls:
        try:
            subjects = set(RegistryClient(replace(settings, urls=(url,))).subjects())
        except (RegistryUnavailable, UnknownSchema) as error:
            yield registry_problem(f"{url}: {error}")
        else:
            yield Finding("ok", "registry", f"{url}: subjects: {len(subjects)}")
    return subjects
