"""Tries everything that the gateway depends on, and says what to fix. It writes nothing."""

import time
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import msgspec

from app.auth import Forbidden, KeysUnavailable, TokenRejected, Verifier
from app.config import AuthSettings, RegistrySettings, Settings
from app.ops.pool import command_config, own_pool
from app.publish.errors import RegistryUnavailable, UnknownSchema
from app.publish.topics import is_public
from app.registry.client import RegistryClient
from workers.inspection import topic_settings, unwritable_topics
from workers.messages import Cause, Cluster, PoolConfig, PoolError
from workers.pool import PoolStartError

_DAY_MS = 86_400_000


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    part: str
    text: str
    fix: str | None = None


def check_services(settings: Settings, verifier: Verifier) -> Iterator[Finding]:
    yield Finding("ok", "configuration", "the file is valid")
    for warning in settings.warnings:
        yield Finding("warning", "configuration", warning)
    config = command_config(settings)
    cluster = yield from _kafka(config, "kafka.admin")
    # The producer may have an address and a login of its own, which no listing would try.
    as_producer = msgspec.structs.replace(config, admin=config.producer)
    producer_connects = cluster and (yield from _kafka(as_producer, "kafka.producer"))
    subjects = yield from _registries(settings.registry)
    yield from _key_sources(verifier)
    if cluster:
        yield from _leaders(cluster)
    if cluster and subjects is not None:
        yield from _schemas(cluster, subjects, settings.quarantine_topic)
    if cluster and producer_connects:
        yield from _rights(as_producer, cluster, subjects or set(), settings.quarantine_topic)
    if cluster and settings.quarantine_topic:
        yield _quarantine(config, cluster, settings.quarantine_topic)


def check_token(token: str, settings: AuthSettings, verifier: Verifier) -> Iterator[Finding]:
    try:
        sender = verifier.verify(token)
    except TokenRejected as refusal:
        fix = "Get a new access token, or correct the auth section if this one should pass."
        yield Finding("problem", "token", f"refused with 401: {refusal}", fix)
        return
    except KeysUnavailable as outage:
        yield Finding("problem", "token", f"not judged: {outage}", "Repair the key sources first.")
        return
    minutes = (sender.expires_at_epoch_s - time.time()) // 60
    yield Finding("ok", "token", f"accepted for another {minutes:.0f} min")
    if settings.project_from_header:
        sender = sender.as_participant_of("<the RADAR-Project header>")
    try:
        sender.require_write()
    except Forbidden as refusal:
        fix = "Grant it where the token is issued, then get a new token."
        yield Finding("problem", "token", f"every post is refused with 403: {refusal}", fix)
        return
    for grant in sender.describe():
        yield Finding("ok", "token", f"may write {grant}")


def _kafka(config: PoolConfig, section: str) -> Generator[Finding, None, Cluster | None]:
    try:
        with own_pool(config) as pool:
            cluster = pool.cluster()
    except PoolStartError as error:
        fix = "Correct this: the gateway will not start."
        yield Finding("problem", "kafka", str(error), fix)
        return None
    except PoolError as error:
        if error.failure.cause is Cause.REFUSED:
            text, fix = "the login is refused", f"Correct the sasl settings under {section}."
        else:
            text = "Kafka cannot be reached"
            fix = f"Start Kafka, or correct bootstrap.servers or security.protocol under {section}."
        yield Finding("problem", section, f"{text}: {error.failure.detail or 'no answer'}", fix)
        return None
    sizes = f"brokers: {len(cluster.brokers)}, topics: {len(cluster.topics)}"
    yield Finding("ok", section, f"connected; {sizes}")
    return cluster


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


def _key_sources(verifier: Verifier) -> Iterator[Finding]:
    for source in verifier.refresh():
        if source.error or not source.keys:
            fix = "Start that server, or correct auth.managementPortalUrl or auth.publicKeyUrls."
            yield Finding("problem", "keys", f"{source.name}: {source.error or 'no answer'}", fix)
        else:
            yield Finding("ok", "keys", f"{source.name}: keys: {source.keys}")


def _leaders(cluster: Cluster) -> Iterator[Finding]:
    for topic, partitions in sorted(cluster.topics.items()):
        if lost := [str(number) for number, found in partitions.items() if found.leader < 0]:
            text = f"{topic} has partitions with no leader: {', '.join(lost)}"
            yield Finding("problem", "topics", text, "Start the brokers that hold them.")


def _schemas(cluster: Cluster, subjects: set[str], quarantine: str | None) -> Iterator[Finding]:
    """Warnings only: a cluster may hold topics that are not meant for the gateway."""
    topics = sorted(t for t in cluster.topics if is_public(t, quarantine))
    complete = 0
    for topic in topics:
        missing = [name for name in (f"{topic}-key", f"{topic}-value") if name not in subjects]
        if not missing:
            complete += 1
            continue
        which = "posts with a key" if missing == [f"{topic}-key"] else "all posts"
        text = f"{topic} lacks a schema, so {which} get 422"
        fix = f"If clients post to it, register {' and '.join(missing)}."
        yield Finding("warning", "topics", text, fix)
    text = f"{complete} of {len(topics)} have both schemas"
    if complete:
        yield Finding("ok", "topics", text)
    else:
        fix = "Create topics and register their schemas: the gateway does neither."
        yield Finding("warning", "topics", text, fix)


def _rights(
    config: PoolConfig, cluster: Cluster, subjects: set[str], quarantine: str | None
) -> Iterator[Finding]:
    """One closed topic may be meant so, but not all of them, nor the quarantine topic."""
    topics = sorted(t for t in cluster.topics if f"{t}-value" in subjects or t == quarantine)
    if closed := unwritable_topics(config, topics):
        text = f"its account may not write to {', '.join(closed)}"
        fix = "Grant it Write on each topic that takes posts."
        if closed == topics or quarantine in closed:
            yield Finding("problem", "kafka.producer", text, fix)
        else:
            yield Finding("warning", "kafka.producer", text, fix)


def _quarantine(config: PoolConfig, cluster: Cluster, topic: str) -> Finding:
    if topic not in cluster.topics:
        text = f"the topic {topic} does not exist, so a batch with an invalid record gets 503"
        fix = "Create it with cleanup.policy=delete and retention.ms=-1."
        return Finding("problem", "quarantine", text, fix)
    found = topic_settings(config, topic)
    if "compact" in found.get("cleanup.policy", ""):
        text = f"{topic} is compacted, so Kafka keeps only the last entry of each key"
        return Finding("problem", "quarantine", text, "Set its cleanup.policy to delete.")
    if (retention_ms := int(found.get("retention.ms", -1))) >= 0:
        text = f"Kafka deletes the entries of {topic} after {retention_ms / _DAY_MS:g} days"
        fix = "They are the only copy: replay them in time, or set its retention.ms to -1."
        return Finding("warning", "quarantine", text, fix)
    keeps = "and keeps its entries" if found else "though Kafka does not show its settings"
    return Finding("ok", "quarantine", f"the topic {topic} exists, {keeps}")
