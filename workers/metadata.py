"""What Kafka says about its topics. Nothing here can create one."""

import time
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]

from workers.messages import NO_LIMIT, Cause, Cluster, Failed, Partition, PoolConfig, Rules
from workers.properties import admin_properties, producer_properties

_FIRST_TRY_S = 1.0
_ERROR_MEMORY_S = 35.0


class Metadata:
    def __init__(self, config: PoolConfig) -> None:
        self._timeout_s = config.metadata_timeout_s
        self._own_limit_bytes = int(producer_properties(config)["message.max.bytes"])
        self._has_controller: bool | None = None
        self._rules: dict[str, Rules] = {}
        self._last_error: tuple[float, KafkaError] | None = None
        properties = admin_properties(config)
        properties["error_cb"] = self._note_error
        self._admin = AdminClient(properties)

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = time.monotonic(), error

    def cluster(self) -> Cluster | Failed:
        first_s = min(_FIRST_TRY_S, self._timeout_s / 2)
        # The first try is short, because it may have gone to the one broker that is stalled.
        for timeout_s in (first_s, self._timeout_s - first_s):
            try:
                listing = self._admin.list_topics(timeout=timeout_s)
            except KafkaException as error:
                failure = self._failure(error.args[0])
                if failure.cause is Cause.REFUSED:
                    break
                continue
            self._admin.poll(0)
            self._last_error = None
            for deleted in self._rules.keys() - listing.topics.keys():
                self._rules.pop(deleted, None)
            self._has_controller = listing.controller_id in listing.brokers
            topics = {
                name: {
                    number: Partition(partition.leader, partition.replicas, partition.isrs)
                    for number, partition in sorted(topic.partitions.items())
                }
                for name, topic in listing.topics.items()
            }
            return Cluster(sorted(listing.brokers), topics)
        return failure

    def rules(self, topic: str) -> Rules:
        """Where Kafka will not tell them, the last known ones or our own size limit stand."""
        if self._has_controller is None:
            self.cluster()
        # The mock cluster has no controller, and never answers this question.
        if self._has_controller:
            resource = ConfigResource("topic", topic)
            with suppress(KafkaException):
                asked = self._admin.describe_configs([resource], request_timeout=_FIRST_TRY_S)
                entries = asked[resource].result().values()
                settings = {entry.name: entry.value for entry in entries if entry.value}
                self._rules[topic] = _rules(settings, self._own_limit_bytes)
        return self._rules.get(topic) or Rules(self._own_limit_bytes)

    def _failure(self, error: KafkaError) -> Failed:
        self._admin.poll(0)
        # librdkafka reports the same connection error at most once in 30 s.
        if self._last_error and time.monotonic() - self._last_error[0] < _ERROR_MEMORY_S:
            error = self._last_error[1]
        if error.code() == KafkaError._AUTHENTICATION:
            text = "Kafka refuses the gateway's own login. Nothing was written."
            return Failed(Cause.REFUSED, text, error.str())
        text = "Kafka cannot be reached. Nothing was written."
        return Failed(Cause.UNAVAILABLE, text, error.str())


def _rules(settings: dict[str, str], own_limit_bytes: int) -> Rules:
    limit_bytes = min(int(settings.get("max.message.bytes", NO_LIMIT)), own_limit_bytes)
    rules = Rules(limit_bytes, needs_key="compact" in settings.get("cleanup.policy", ""))
    if settings.get("message.timestamp.type") == "CreateTime":
        # Older brokers have one setting for both directions.
        either, before, after = (
            int(settings.get(f"message.timestamp.{name}.max.ms", NO_LIMIT))
            for name in ("difference", "before", "after")
        )
        rules.most_behind_ms, rules.most_ahead_ms = min(either, before), min(either, after)
    return rules
