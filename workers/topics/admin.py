"""What Kafka says about its topics. Nothing here can create one."""

from collections.abc import Collection
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]

from workers.client_errors import TIMEOUTS, ConnectionErrors
from workers.messages import NO_LIMIT, Cause, Cluster, Failed, Partition, PoolConfig, TopicLimits
from workers.properties import admin_properties, producer_properties
from workers.telemetry.log import KAFKA_LOGGER

_NO_ANSWER = (*TIMEOUTS, KafkaError._TRANSPORT, KafkaError._TIMED_OUT_QUEUE)


class Metadata:
    """Its methods block for up to the metadata timeout, except for `poll`."""

    def __init__(self, config: PoolConfig) -> None:
        self._timeout_s = config.metadata_timeout_s
        self._own_limit_bytes = int(producer_properties(config)["message.max.bytes"])
        self._has_controller: bool | None = None
        self._limits: dict[str, TopicLimits] = {}
        self._errors = ConnectionErrors()
        own: dict[str, Any] = {"logger": KAFKA_LOGGER, "error_cb": self._errors.note}
        self._admin = AdminClient(admin_properties(config) | own)

    def poll(self) -> None:
        """Take the client's log lines and errors, which would otherwise pile up."""
        self._admin.poll(0)

    def cluster(self, timeout_s: float | None = None) -> Cluster | Failed:
        listing = self._errors.list_topics(self._admin, timeout_s or self._timeout_s, self.poll)
        if isinstance(listing, Failed):
            return listing
        self._limits = {
            topic: limits
            for topic, limits in self._limits.copy().items()
            if topic in listing.topics
        }
        self._has_controller = listing.controller_id in listing.brokers
        topics = {
            name: {
                number: Partition(partition.leader, partition.replicas, partition.isrs)
                for number, partition in sorted(topic.partitions.items())
            }
            for name, topic in listing.topics.items()
        }
        return Cluster(sorted(listing.brokers), topics, listing.cluster_id or "")

    def limits(self, topics: Collection[str]) -> dict[str, TopicLimits | Failed]:
        """Ask about several topics at once. While Kafka does not answer, the last answers stand."""
        if self._has_controller is None and isinstance(failure := self.cluster(), Failed):
            return dict.fromkeys(topics, failure)
        # The mock cluster has no controller and no settings, and never answers this question.
        if not self._has_controller:
            return dict.fromkeys(topics, TopicLimits(self._own_limit_bytes))
        found: dict[str, TopicLimits | Failed] = {}
        unanswered = list(topics)
        for timeout_s in [self._timeout_s]:
            resources = [ConfigResource("topic", topic) for topic in unanswered]
            asked = self._admin.describe_configs(resources, request_timeout=timeout_s)
            found |= {
                resource.name: self._read(resource.name, asked[resource]) for resource in asked
            }
            unanswered = [topic for topic in unanswered if isinstance(found[topic], Failed)]
            if not unanswered:
                break
        return found

    def _read(self, topic: str, answer: Any) -> TopicLimits | Failed:
        try:
            entries = answer.result().values()
        except KafkaException as error:
            if error.args[0].code() not in _NO_ANSWER:
                return TopicLimits(self._own_limit_bytes, known=False)
            text = "Kafka did not tell the topic's settings in time. Nothing was written."
            return self._limits.get(topic) or Failed(Cause.UNAVAILABLE, text, error.args[0].str())
        settings = {entry.name: entry.value for entry in entries if entry.value}
        limits = self._limits[topic] = _topic_limits(settings, self._own_limit_bytes)
        return limits


def _topic_limits(settings: dict[str, str], own_limit_bytes: int) -> TopicLimits:
    behind_ms = ahead_ms = NO_LIMIT
    if settings.get("message.timestamp.type") == "CreateTime":
        # Older brokers have one setting for both directions.
        either, before, after = (
            int(settings.get(f"message.timestamp.{name}.max.ms", NO_LIMIT))
            for name in ("difference", "before", "after")
        )
        behind_ms, ahead_ms = min(either, before), min(either, after)
    policy = settings.get("cleanup.policy", "delete")
    return TopicLimits(
        min(int(settings.get("max.message.bytes", NO_LIMIT)), own_limit_bytes),
        needs_key="compact" in policy,
        max_behind_ms=behind_ms,
        max_ahead_ms=ahead_ms,
        retention_ms=int(settings.get("retention.ms", -1)) if "delete" in policy else -1,
        retention_bytes=int(settings.get("retention.bytes", -1)) if "delete" in policy else -1,
    )
