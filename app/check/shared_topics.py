"""Whether the topics that gateways share let them block, quarantine, audit and erase."""

from collections import defaultdict
from collections.abc import Iterator

from app.check.commands import add_replicas, change_settings, create_topic
from app.check.data_topics import check_partitions, fewest_replicas
from app.check.finding import Fault, Finding
from app.config import Settings
from workers.messages import NO_LIMIT, Cluster
from workers.topics.admin import Admin
from workers.topics.compaction import seconds_until_gone
from workers.topics.shared import (
    QUARANTINE,
    SHARED_TOPICS,
    SharedTopic,
    SharedTopicError,
    rights_advice,
)

_PART = "shared topics"


def check_shared_topics(
    settings: Settings, admin: Admin, cluster: Cluster, served: list[str]
) -> Iterator[Finding]:
    """Raises SharedTopicError if Kafka does not answer."""
    topics = {topic.name(admin.config): topic for topic in SHARED_TOPICS}
    present = [name for name in topics if name in cluster.topics]
    known = admin.settings_of(present)
    findings = [
        *_missing(admin, {name: topic for name, topic in topics.items() if name not in present}),
        *_rights(admin, present, known),
        *check_partitions(cluster, {name: known.get(name, {}) for name in present}),
        *_replicas(cluster, present, served),
    ]
    # The mock's topics have no settings to compare.
    for name, actual in () if admin.is_mock else known.items():
        if not (harm := _harm(topics[name], actual)):
            continue
        # Version 0.2's entries share their keys, so compacting its topic would drop some of them.
        if name == settings.quarantine.old_topic and actual.get("cleanup.policy") != "compact":
            findings.append(Fault.OLD_QUARANTINE_IN_USE.found(_PART, f"{name}: {harm}"))
        else:
            mend = change_settings([name], topics[name].settings)
            findings.append(
                Fault.SHARED_TOPIC_SETTINGS.found(_PART, f"{name}: {harm}", commands=[mend])
            )
    yield from findings or [Finding("ok", _PART, ", ".join(topics)), _quarantine(settings)]
    if (old := settings.quarantine.old_topic) in cluster.topics and old not in topics:
        text = f"{old} is from an earlier version, and nothing in it can be erased"
        yield Fault.OLD_QUARANTINE.found("quarantine", text)


def _missing(admin: Admin, missing: dict[str, SharedTopic]) -> Iterator[Finding]:
    """Ask Kafka whether it would create each topic, without creating any.

    Kafka does not say whether an account could read or write a topic that does not exist yet.
    """
    creatable = []
    refused: dict[tuple[str, str, bool], list[str]] = defaultdict(list)
    for name, topic in missing.items():
        try:
            admin.create(topic, dry_run=True)
            creatable.append(name)
        except SharedTopicError as error:
            if not error.is_from_broker:
                raise
            refused[error.reason, error.advice, error.lacks_rights].append(name)
    if creatable:
        text = f"not created yet, so the rights to them cannot be tried: {', '.join(creatable)}"
        yield Fault.SHARED_TOPIC_MISSING.found(_PART, text)
    for (reason, advice, lacks_rights), names in refused.items():
        text = f"{', '.join(names)} cannot be created: {reason}"
        by_hand = [] if lacks_rights else [create_topic(name, missing[name]) for name in names]
        advice = advice or "Start the brokers that are missing, or create the topics yourself."
        yield Fault.SHARED_TOPIC_REFUSED.found(_PART, text, advice, commands=by_hand)


def _rights(
    admin: Admin, present: list[str], known: dict[str, dict[str, str]]
) -> Iterator[Finding]:
    lacks = {
        "kafka.admin may not read": admin.denied_topics(present, "READ"),
        "kafka.admin may not read the settings of": [name for name in present if name not in known],
        "kafka.producer may not write": admin.as_producer.denied_topics(present, "WRITE"),
    }
    for lack, names in lacks.items():
        if names:
            advice = rights_advice(admin.config.topic_prefix)
            yield Fault.SHARED_TOPIC_REFUSED.found(_PART, f"{lack}: {', '.join(names)}", advice)


def _replicas(cluster: Cluster, present: list[str], served: list[str]) -> Iterator[Finding]:
    """Blocks and quarantine must survive the loss of as many brokers as the data does."""
    wanted = max((fewest_replicas(cluster, topic) for topic in served), default=0)
    if thin := [name for name in present if fewest_replicas(cluster, name) < wanted]:
        text = f"fewer replicas than the {wanted} of the data topics: {', '.join(thin)}"
        mend = add_replicas(cluster, thin, wanted)
        yield Fault.SHARED_TOPIC_REPLICAS.found(_PART, text, commands=[mend])


def _harm(topic: SharedTopic, actual: dict[str, str]) -> str | None:
    """Say what goes wrong because a topic that somebody else created has other settings."""
    wanted = topic.settings
    if wanted["cleanup.policy"] == "compact" and actual.get("cleanup.policy") != "compact":
        return "its cleanup.policy is not compact, so Kafka may lose records or keep erased ones"
    if "max.compaction.lag.ms" in wanted and seconds_until_gone(actual) is None:
        return "Kafka may keep what is erased on its disks for ever"
    if int(actual.get("max.message.bytes", NO_LIMIT)) < int(wanted.get("max.message.bytes", 0)):
        return "its max.message.bytes is too small for the largest records"
    return None


def _quarantine(settings: Settings) -> Finding:
    if settings.quarantine.enabled is False:
        return Finding("ok", "quarantine", "it is off, so a batch with an invalid record gets 422")
    whose = "every sender's" if settings.quarantine.enabled else "participants'"
    text = f"{whose} invalid records are held in {QUARANTINE.name(settings.kafka)}"
    return Finding("ok", "quarantine", text)
