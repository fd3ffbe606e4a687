"""Asks Kafka for an account's rights, without using them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient  # type: ignore[attr-defined]

from workers.messages import PoolConfig
from workers.properties import admin_properties

Right = Literal["Read", "Write"]

_OPERATIONS = {"Read": AclOperation.READ, "Write": AclOperation.WRITE}


def denied_topics(config: PoolConfig, topics: Iterable[str], right: Right) -> list[str]:
    """Return the topics on which Kafka says that the admin client's account lacks this right."""
    names = list(topics)
    with suppress(KafkaException):
        if names and (admin := _real_cluster(config)) is not None:
            asked = admin.describe_topics(
                TopicCollection(names),
                include_authorized_operations=True,
                request_timeout=config.metadata_timeout_s,
            )
            return [name for name in names if _is_denied(asked[name], _OPERATIONS[right])]
    return []


def _is_denied(description: Any, operation: AclOperation) -> bool:
    try:
        allowed = description.result().authorized_operations
    except KafkaException as error:
        return bool(error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED)
    return bool(allowed) and not {operation, AclOperation.ALL} & set(allowed)


def _real_cluster(config: PoolConfig) -> AdminClient | None:
    """The mock cluster has no controller, and never answers these questions."""
    admin = AdminClient(admin_properties(config))
    listing = admin.list_topics(timeout=config.metadata_timeout_s)
    return admin if listing.controller_id in listing.brokers else None
