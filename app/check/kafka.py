"""What `check` says about Kafka: the logins, the topics and the rights to them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

from app.check.auth import check_rules
from app.check.finding import Finding, listed
from app.config import Settings
from app.pool import command_config, own_pool
from app.publish.rules import quarantine_danger
from app.publish.topics import is_public
from workers.messages import Cause, Cluster, PoolConfig, PoolError
from workers.pool.client import PoolClient
from workers.pool.launcher import PoolStartError
from workers.topics.inspection import denied_topics
from workers.topics.shared import BLOCKS, GATEWAY_TOPICS, RIGHTS

_DAY_MS = 86_400_000
_PARALLEL_TOPICS = 32


def check_kafka(
    settings: Settings, subjects: set[str] | None, *, in_full: bool
) -> Iterator[Finding]:
    """`subjects` is None if the registry could not list them."""
    config = command_config(settings)
    try:
        with own_pool(config) as pool:
            cluster = pool.cluster()
            sizes = f"brokers: {len(cluster.brokers)}, topics: {len(cluster.topics)}"
            yield Finding("ok", "kafka.admin", f"connected; {sizes}")
            yield Finding("ok", "kafka.producer", "connected")
            yield from _topics(settings, pool, cluster, subjects, in_full)
    except PoolStartError as error:
        yield Finding("problem", "kafka", str(error), "Correct this: the gateway will not start.")
    except PoolError as error:
        yield _connection_problem(config, error)


def _topics(
    settings: Settings, pool: PoolClient, cluster: Cluster, subjects: set[str] | None, in_full: bool
) -> Iterator[Finding]:
    config, quarantine = command_config(settings), settings.quarantine.topic
    public = sorted(topic for topic in cluster.topics if is_public(topic, quarantine))
    served = [topic for topic in public if subjects is None or f"{topic}-value" in subjects]
    yield from _leaders(cluster)
    yield from check_rules(settings, cluster.topics)
    if subjects is not None:
        yield from _missing_schemas(settings, public, subjects, in_full)
    held = [quarantine] if quarantine and quarantine in cluster.topics else []
    yield from _write_rights(replace(config, admin=config.producer), served + held, quarantine)
    yield from _unknown_limits(pool, served, in_full)
    yield from _shared_topics(config, pool, cluster)
    if quarantine:
        yield _quarantine(settings, pool, cluster, quarantine)


def _connection_problem(config: PoolConfig, error: PoolError) -> Finding:
    """A listing needs both clients, so try the admin client's settings alone to place the fault."""
    section = "kafka.producer"
    try:
        with suppress(PoolStartError), own_pool(replace(config, producer=config.admin)) as pool:
            pool.cluster()
    except PoolError as admins_error:
        section, error = "kafka.admin", admins_error
    if error.failure.cause is Cause.REFUSED:
        text, fix = "the login is refused", f"Correct the sasl settings under {section}."
    else:
        text = "Kafka cannot be reached"
        fix = f"Start Kafka, or correct bootstrap.servers or security.protocol under {section}."
    return Finding("problem", section, f"{text}: {error.failure.detail or 'no answer'}", fix)


def _leaders(cluster: Cluster) -> Iterator[Finding]:
    for topic, partitions in sorted(cluster.topics.items()):
        if lost := [str(number) for number, found in partitions.items() if found.leader < 0]:
            text = f"{topic} has partitions with no leader: {', '.join(lost)}"
            yield Finding("problem", "topics", text, "Start the brokers that hold them.")


def _missing_schemas(
    settings: Settings, topics: list[str], subjects: set[str], in_full: bool
) -> Iterator[Finding]:
    """These are only warnings, since a cluster may hold topics that are not for the gateway."""
    no_value = {topic for topic in topics if f"{topic}-value" not in subjects}
    no_key = {t for t in topics if f"{t}-key" not in subjects and not settings.topic(t).string_keys}
    for lacking, side, posts in (
        (no_value, "value", "all posts"),
        (no_key - no_value, "key", "posts with a key"),
    ):
        if lacking:
            text = f"no {side} schema, so {posts} get 422: {listed(lacking, in_full=in_full)}"
            fix = f"If clients post to such a topic, register the subject TOPIC-{side}."
            yield Finding("warning", "topics", text, fix)
    complete = len(topics) - len(no_value | no_key)
    text = f"{complete} of {len(topics)} have their schemas"
    if complete:
        yield Finding("ok", "topics", text)
    else:
        fix = "Create topics and register their schemas: the gateway does neither."
        yield Finding("warning", "topics", text, fix)


def _write_rights(
    config: PoolConfig, topics: list[str], quarantine: str | None
) -> Iterator[Finding]:
    """One closed topic may be meant so, but not all of them, nor the quarantine topic."""
    if closed := denied_topics(config, topics, "Write"):
        text = f"its account may not write to {listed(closed, in_full=True)}"
        fix = "Grant it Write on each topic that takes posts."
        is_problem = closed == topics or quarantine in closed
        yield Finding("problem" if is_problem else "warning", "kafka.producer", text, fix)


def _unknown_limits(pool: PoolClient, topics: list[str], in_full: bool) -> Iterator[Finding]:
    with ThreadPoolExecutor(_PARALLEL_TOPICS) as threads:
        limits = dict(zip(topics, threads.map(pool.limits, topics), strict=True))
    if unknown := [topic for topic, found in limits.items() if not found.known]:
        text = f"its account cannot read the limits of {listed(unknown, in_full=in_full)}"
        fix = (
            "Grant it DescribeConfigs. Until then a record past a topic's limits is refused by "
            "Kafka, together with the records that travel with it."
        )
        yield Finding("warning", "kafka.admin", text, fix)


def _shared_topics(config: PoolConfig, pool: PoolClient, cluster: Cluster) -> Iterator[Finding]:
    """A gateway serves without these, but then shares no blocks, retry keys or activity."""
    part, names = "shared topics", [topic.name for topic in GATEWAY_TOPICS]
    present = [name for name in names if name in cluster.topics]
    as_producer = replace(config, admin=config.producer)
    lacks = {
        "missing, or hidden from kafka.admin": [name for name in names if name not in present],
        "kafka.admin may not read": denied_topics(config, present, "Read"),
        "kafka.producer may not write": denied_topics(as_producer, present, "Write"),
    }
    for lack, topics in lacks.items():
        if topics:
            fix = f"{RIGHTS}. A gateway creates the missing ones when it starts."
            yield Finding("warning", part, f"{lack}: {', '.join(topics)}", fix)
    limits = pool.limits(BLOCKS.name) if BLOCKS.name in present else None
    if limits and max(limits.retention_ms, limits.retention_bytes) >= 0:
        text = f"Kafka deletes old records of {BLOCKS.name}, so a block would end by itself"
        yield Finding("problem", part, text, "Set its cleanup.policy to compact.")
    elif not any(lacks.values()):
        yield Finding("ok", part, ", ".join(names))


def _quarantine(settings: Settings, pool: PoolClient, cluster: Cluster, topic: str) -> Finding:
    result = "A batch with an invalid record gets 503."
    wanted = "cleanup.policy=delete, retention.ms=-1 and retention.bytes=-1"
    if topic not in cluster.topics:
        text = f"the topic {topic} does not exist"
        return Finding("problem", "quarantine", text, f"{result} Create it with {wanted}.")
    limits = pool.limits(topic)
    if danger := quarantine_danger(limits, settings.quarantine):
        fix = f"Give it {wanted}." if limits.known else "Grant kafka.admin DescribeConfigs on it."
        return Finding("problem", "quarantine", f"the topic {topic} {danger}", f"{result} {fix}")
    if limits.retention_ms >= 0:
        text = f"Kafka deletes the entries of {topic} after {limits.retention_ms / _DAY_MS:g} days"
    elif limits.retention_bytes >= 0:
        text = f"Kafka deletes old entries of {topic} past {limits.retention_bytes} bytes"
    elif not limits.known:
        text = f"Kafka does not show whether the entries of {topic} expire"
    else:
        return Finding("ok", "quarantine", f"the topic {topic} exists, and keeps its entries")
    return Finding("warning", "quarantine", text, "They are the only copy: replay them in time.")
