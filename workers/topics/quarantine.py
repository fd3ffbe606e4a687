"""Decides whether the quarantine topic can be trusted with the only copy of a record."""

from workers.messages import Quarantine
from workers.topics.admin import Admin, expires
from workers.topics.shared import QUARANTINE, SharedTopicError, rights_advice


def examine_quarantine(admin: Admin) -> Quarantine:
    """Create the topic if it is missing. Raises SharedTopicError if Kafka does not answer."""
    name = QUARANTINE.name(admin.config)
    try:
        admin.ensure_topic(QUARANTINE)
        if expires(admin.settings(name)):
            fix = "Set its cleanup.policy to compact"
            return Quarantine(0, f"{name} deletes its old records. {fix}.")
        partitions = len(admin.as_producer.topics(name).get(name, ()))
        if admin.as_producer.denied_topics([name], "WRITE"):
            advice = rights_advice(admin.config.topic_prefix)
            return Quarantine(0, f"kafka.producer may not write to {name}. {advice}")
        obstacle = None if partitions else f"Kafka does not list {name} yet."
        return Quarantine(partitions, obstacle, name)
    except SharedTopicError as error:
        if not error.is_from_broker:
            raise
        return Quarantine(0, error.with_advice)
