"""What `check` says about Kafka: the logins, the topics and the rights to them."""

import json
from collections.abc import Iterator
from contextlib import suppress

from app.check.auth import check_rules
from app.check.finding import Finding, listed
from app.check.quarantine import check_quarantine
from app.check.schemas import unlisted_subjects
from app.config import Settings
from app.pool import command_config, own_pool
from workers.messages import Cause, Cluster, Failed, PoolError, TopicLimits
from workers.pool.launcher import PoolStartError
from workers.topics.admin import Admin, expires
from workers.topics.shared import AUDIT, BLOCKS, SHARED_TOPICS, SharedTopicError, rights_advice


def check_kafka(
    settings: Settings, subjects: set[str] | None, *, in_full: bool
) -> Iterator[Finding]:
    """`subjects` is None if the registry could not list them. Unlisted ones are added to it."""
    config = command_config(settings)
    try:
        # Starting a pool shows whether librdkafka accepts the settings.
        with own_pool(config):
            admin = Admin(config)
        if isinstance(cluster := admin.cluster(), Failed):
            yield _connection_problem("kafka.admin", cluster)
        elif isinstance(failure := admin.as_producer.cluster(), Failed):
            yield _connection_problem("kafka.producer", failure)
        else:
            sizes = f"brokers: {len(cluster.brokers)}, topics: {len(cluster.topics)}"
            yield Finding("ok", "kafka.admin", f"connected; {sizes}")
            yield Finding("ok", "kafka.producer", "connected")
            yield from _topics(settings, admin, cluster, subjects, in_full)
    except PoolStartError as error:
        yield Finding("problem", "kafka", str(error), "Correct this: the gateway will not start.")
    except SharedTopicError as error:
        yield Finding("problem", "kafka.admin", str(error), "Check again when Kafka answers.")
    except PoolError as error:
        yield _connection_problem("kafka.admin", error.failure)


def _topics(
    settings: Settings,
    admin: Admin,
    cluster: Cluster,
    subjects: set[str] | None,
    in_full: bool,
) -> Iterator[Finding]:
    public = sorted(t for t in cluster.topics if settings.is_public(t))
    if subjects is not None:
        subjects |= unlisted_subjects(settings, public, subjects)
    served = [topic for topic in public if subjects is None or f"{topic}-value" in subjects]
    yield from _leaders(cluster)
    yield from check_rules(settings, cluster.topics)
    if subjects is not None:
        yield from _missing_schemas(settings, public, subjects, in_full)
    yield from _write_rights(admin.as_producer, served)
    yield from _unknown_limits(_limits(admin, served), in_full)
    yield from _shared_topics(admin, cluster, served)
    yield from check_quarantine(settings.quarantine, admin, cluster)


def _limits(admin: Admin, topics: list[str]) -> dict[str, TopicLimits]:
    """Raises PoolError."""
    found = {}
    for topic, limits in admin.limits(topics).items():
        if isinstance(limits, Failed):
            raise PoolError(limits)
        found[topic] = limits
    return found


def _connection_problem(section: str, failure: Failed) -> Finding:
    if failure.cause is Cause.REFUSED:
        text, fix = "the login is refused", f"Correct the sasl settings under {section}."
    else:
        text = "Kafka cannot be reached"
        fix = f"Start Kafka, or correct bootstrap.servers or security.protocol under {section}."
    return Finding("problem", section, f"{text}: {failure.detail or 'no answer'}", fix)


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


def _write_rights(as_producer: Admin, topics: list[str]) -> Iterator[Finding]:
    """An operator may close some topics on purpose, but not all."""
    if closed := as_producer.denied_topics(topics, "WRITE"):
        text = f"its account may not write to {listed(closed, in_full=True)}"
        fix = "Grant it Write on each topic that takes posts."
        yield Finding("problem" if closed == topics else "warning", "kafka.producer", text, fix)


def _unknown_limits(limits: dict[str, TopicLimits], in_full: bool) -> Iterator[Finding]:
    if unknown := [topic for topic, found in limits.items() if not found.known]:
        text = f"its account cannot read the limits of {listed(unknown, in_full=in_full)}"
        fix = (
            "Grant it DescribeConfigs. Until then a record past a topic's limits is refused by "
            "Kafka, together with the records that travel with it."
        )
        yield Finding("warning", "kafka.admin", text, fix)


def _shared_topics(admin: Admin, cluster: Cluster, served: list[str]) -> Iterator[Finding]:
    """A gateway serves without these, but then shares no blocks, retry keys or activity."""
    section, names = "shared topics", [topic.name(admin.config) for topic in SHARED_TOPICS]
    present = [name for name in names if name in cluster.topics]
    lacks = {
        "missing, or hidden from kafka.admin": [name for name in names if name not in present],
        "kafka.admin may not read": admin.denied_topics(present, "READ"),
        "kafka.producer may not write": admin.as_producer.denied_topics(present, "WRITE"),
    }
    for lack, topics in lacks.items():
        if topics:
            fix = rights_advice(admin.config.topic_prefix)
            yield Finding("warning", section, f"{lack}: {', '.join(topics)}", fix)
    problems = list(_too_few_replicas(cluster, present, served))
    for topic, loss in (
        (BLOCKS.name(admin.config), "a block would end by itself"),
        (AUDIT.name(admin.config), "it forgets who did what"),
    ):
        with suppress(SharedTopicError):
            if topic in present and expires(admin.settings(topic)):
                text = f"Kafka deletes old records of {topic}, so {loss}"
                fix = "Set its cleanup.policy to compact."
                problems.append(Finding("problem", section, text, fix))
    yield from problems
    if not problems and not any(lacks.values()):
        yield Finding("ok", section, ", ".join(names))


def _too_few_replicas(cluster: Cluster, shared: list[str], served: list[str]) -> Iterator[Finding]:
    """The blocks must survive the loss of as many brokers as the data does."""
    placements = (each.replicas for topic in served for each in cluster.topics[topic].values())
    wanted = max(placements, key=len, default=[])
    # Each partition keeps the brokers that it has, and gains some that hold the data.
    moves = [
        {
            "topic": topic,
            "partition": number,
            "replicas": list(dict.fromkeys(partition.replicas + wanted))[: len(wanted)],
        }
        for topic in shared
        for number, partition in cluster.topics[topic].items()
        if len(partition.replicas) < len(wanted)
    ]
    if moves:
        names = ", ".join(dict.fromkeys(str(move["topic"]) for move in moves))
        text = f"fewer replicas than the {len(wanted)} of the data topics: {names}"
        fix = (
            "Run kafka-reassign-partitions.sh --bootstrap-server BROKER --execute "
            "--reassignment-json-file FILE, with this in the file: "
            + json.dumps({"version": 1, "partitions": moves})
        )
        yield Finding("problem", "shared topics", text, fix)
