"""What Kafka would do with records, asked without sending any."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclOperation,
    AdminClient,
    ConfigResource,
)

from workers.messages import PoolConfig
from workers.properties import admin_properties


def topic_settings(config: PoolConfig, topic: str) -> dict[str, str]:
    """The topic's configuration. Empty where Kafka will not tell."""
    with suppress(KafkaException):
        if (admin := _real_cluster(config)) is not None:
            resource = ConfigResource("topic", topic)
            asked = admin.describe_configs([resource], request_timeout=config.metadata_timeout_s)
            return {name: entry.value for name, entry in asked[resource].result().items()}
    return {}


def unwritable_topics(config: PoolConfig, topics: Iterable[str]) -> list[str]:
    """Those to which Kafka says that the admin client's account may not write."""
    names = list(topics)
    with suppress(KafkaException):
        if names and (admin := _real_cluster(config)) is not None:
            asked = admin.describe_topics(
                TopicCollection(names),
                include_authorized_operations=True,
                request_timeout=config.metadata_timeout_s,
            )
            return [name for name in names if _is_refused(asked[name])]
    return []


def _is_refused(description: Any) -> bool:
    try:
        allowed = description.result().authorized_operations
    except KafkaException as error:
        return bool(error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED)
    return bool(allowed) and not {AclOperation.WRITE, AclOperation.ALL} & set(allowed)


def _real_cluster(config: PoolConfig) -> AdminClient | None:
    """The mock cluster has no controller, and never answers these questions."""
    admin = AdminClient(admin_properties(config))
    listing = admin.list_topics(timeout=config.metadata_timeout_s)
    return admin if listing.controller_id in listing.brokers else None
