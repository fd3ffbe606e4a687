"""The admin client: it lists and describes topics, and creates the ones that gateways share."""

import time
from collections.abc import Collection, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal

from confluent_kafka import KafkaError, KafkaException, Producer, TopicCollection
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AclOperation,
    AdminClient,
    ConfigResource,
    NewTopic,
)
from msgspec.structs import replace

from workers.client_errors import ConnectionErrors
from workers.messages import (
    CONNECT_S,
    NO_LIMIT,
    Cause,
    Cluster,
    Failed,
    Partition,
    PoolConfig,
    TopicLimits,
)
from workers.properties import admin_properties, producer_properties
from workers.telemetry.log import KAFKA_LOGGER
from workers.topics.shared import (
    MAX_RECORD_BYTES,
    NO_ANSWER,
    QUARANTINE,
    RETRY_PAUSE_S,
    SharedTopic,
    SharedTopicError,
    check_prefix,
)


class Admin:
    """Every method but `poll` blocks. Threads may share it.

    librdkafka closes a connection on which a request times out. Requests therefore get at least
    CONNECT_S, even where the caller stops waiting sooner.
    """

    def __init__(self, config: PoolConfig) -> None:
        self.config = config
        self._request_timeout_s = max(config.metadata_timeout_s, CONNECT_S)
        self._own_limit_bytes = int(producer_properties(config)["message.max.bytes"])
        self._cluster_id: str | None = None
        self._limits: dict[str, TopicLimits] = {}
        self._errors = ConnectionErrors()
        own: dict[str, Any] = {"logger": KAFKA_LOGGER, "error_cb": self._errors.note}
        self._client = AdminClient(admin_properties(config) | own)

    @property
    def is_mock(self) -> bool:
        """Whether the last listing came from librdkafka's mock cluster.

        The mock lists topics, but never answers a request to create or describe one.
        """
        return (self._cluster_id or "").startswith("mockCluster")

    @cached_property
    def as_producer(self) -> "Admin":
        """A second client, which logs in with the producer's account to ask about its rights."""
        return Admin(replace(self.config, admin=self.config.producer))

    def poll(self) -> None:
        """Take the client's log lines and errors, which would otherwise pile up."""
        self._client.poll(0)
        if "as_producer" in vars(self):
            self.as_producer.poll()

    def cluster(self, timeout_s: float | None = None) -> Cluster | Failed:
        timeout_s = timeout_s or self.config.metadata_timeout_s
        listing = self._errors.list_topics(self._client, timeout_s, self.poll)
        if isinstance(listing, Failed):
            return listing
        self._limits = {
            topic: limits
            for topic, limits in self._limits.copy().items()
            if topic in listing.topics
        }
        self._cluster_id = listing.cluster_id or ""
        topics = {
            name: {
                number: Partition(partition.leader, partition.replicas, partition.isrs)
                for number, partition in sorted(topic.partitions.items())
            }
            for name, topic in listing.topics.items()
        }
        return Cluster(sorted(listing.brokers), topics, self._cluster_id)

    def limits(self, topics: Collection[str]) -> dict[str, TopicLimits | Failed]:
        """Ask about several topics at once. While Kafka does not answer, the last answers stand."""
        if self._cluster_id is None and isinstance(failure := self.cluster(), Failed):
            return dict.fromkeys(topics, failure)
        if self.is_mock or not topics:
            return {topic: TopicLimits(self._limit_bytes(topic)) for topic in topics}
        answers = self._describe_configs(topics)
        # Posts are waiting for a gateway's answer, whereas a command can wait for a slow broker.
        wait(answers.values(), self.config.metadata_timeout_s if self.config.is_gateway else None)
        return {topic: self._read_limits(topic, answer) for topic, answer in answers.items()}

    def settings(self, topic: str) -> dict[str, str]:
        """Return a topic's configuration. The mock has none. Raises SharedTopicError."""
        self.topics(topic)
        with _explained(topic, "described"):
            return {} if self.is_mock else _settings(self._describe_configs([topic])[topic])

    def settings_of(self, topics: list[str]) -> dict[str, dict[str, str]]:
        """Return the settings of those topics whose settings this account may read.

        Call `cluster` first. Raises SharedTopicError if Kafka does not answer.
        """
        if self.is_mock or not topics:
            return {topic: {} for topic in topics}
        answers = _answered(self._describe_configs(topics))
        return {topic: _settings(each) for topic, each in answers.items() if not _error_code(each)}

    def denied_topics(self, topics: list[str], right: Literal["READ", "WRITE"]) -> list[str]:
        """Return the topics on which Kafka says that this account lacks the right.

        Call `cluster` first. Raises SharedTopicError if Kafka does not answer.
        """
        if self.is_mock or not topics:
            return []
        answers = _answered(self._describe_topics(topics))
        return [topic for topic in topics if _is_denied(answers[topic], AclOperation[right])]

    def ensure_topic(self, topic: SharedTopic) -> bool:
        """Return once the topic exists and this account may read it. Raises SharedTopicError.

        The result says whether the topic was there already, and so may have other settings.
        """
        name = topic.name(self.config)
        topics = self.topics(name)
        if not self.config.is_gateway:
            check_prefix(self.config.topic_prefix, name, topics)
        existed = name in topics
        if not existed:
            self.create(topic)
        if not self.is_mock:
            with _explained(name, "read"):
                self._check_readable(name)
        return existed

    def topics(self, wanted: str) -> dict[str, dict[int, Partition]]:
        """List all topics, or raise a SharedTopicError that names the `wanted` one."""
        # A client that has had one answer may still be connecting to the broker that it asks next.
        timeout_s = None if self._cluster_id is None else self._request_timeout_s
        if isinstance(cluster := self.cluster(timeout_s), Failed):
            raise SharedTopicError(wanted, "looked up", cluster.detail)
        return cluster.topics

    def create(self, topic: SharedTopic, *, dry_run: bool = False) -> None:
        """Call `topics` first. Raises SharedTopicError, but not if the topic exists."""
        name, timeout_s = topic.name(self.config), self._request_timeout_s
        with _explained(name, "created"):
            if not self.is_mock:
                # The cluster's defaults decide the replication factor and `min.insync.replicas`.
                wanted = NewTopic(name, topic.partitions, config=dict(topic.settings))
                (answer,) = self._client.create_topics(
                    [wanted], request_timeout=timeout_s, validate_only=dry_run
                ).values()
                if _error_code(answer) != KafkaError.TOPIC_ALREADY_EXISTS:
                    answer.result()
            elif not dry_run:
                # The mock creates a topic when a producer asks about it.
                properties = admin_properties(self.config) | {"allow.auto.create.topics": "true"}
                Producer(properties).list_topics(name, timeout=timeout_s)

    def _check_readable(self, topic: str) -> None:
        deadline = time.monotonic() + self.config.metadata_timeout_s
        # Brokers learn of a new topic a moment after the controller has answered.
        while True:
            answer = self._describe_topics([topic])[topic]
            is_new = _error_code(answer) == KafkaError.UNKNOWN_TOPIC_OR_PART
            if not is_new or time.monotonic() > deadline:
                break
            time.sleep(RETRY_PAUSE_S)
        if _is_denied(answer, AclOperation.READ):
            raise KafkaException(KafkaError(KafkaError.TOPIC_AUTHORIZATION_FAILED))
        answer.result()

    def _describe_topics(self, topics: list[str]) -> dict[str, Future[Any]]:
        return self._client.describe_topics(
            TopicCollection(topics),
            include_authorized_operations=True,
            request_timeout=self._request_timeout_s,
        )

    def _describe_configs(self, topics: Collection[str]) -> dict[str, Future[Any]]:
        resources = [ConfigResource("topic", topic) for topic in topics]
        answers = self._client.describe_configs(resources, request_timeout=self._request_timeout_s)
        return {resource.name: answer for resource, answer in answers.items()}

    def _read_limits(self, topic: str, answer: Future[Any]) -> TopicLimits | Failed:
        code = _error_code(answer) if answer.done() else KafkaError._TIMED_OUT
        if code in NO_ANSWER:
            text = "Kafka did not tell the topic's settings in time. Nothing was written."
            detail = KafkaError(code).str()
            return self._limits.get(topic) or Failed(Cause.UNAVAILABLE, text, detail)
        if code:
            return TopicLimits(self._limit_bytes(topic))
        limits = self._limits[topic] = _topic_limits(_settings(answer), self._limit_bytes(topic))
        return limits

    def _limit_bytes(self, topic: str) -> int:
        """A quarantine entry holds the value as it was sent, which can be far larger than Avro."""
        is_quarantine = topic == QUARANTINE.name(self.config)
        return MAX_RECORD_BYTES if is_quarantine else self._own_limit_bytes


@contextmanager
def _explained(topic: str, action: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as failure:
        raise SharedTopicError(topic, action, failure.args[0]) from None


def _error_code(answer: Future[Any]) -> int:
    """Wait for the answer. The code is 0 if there was no error."""
    failure = answer.exception()
    return failure.args[0].code() if isinstance(failure, KafkaException) else 0


def _answered(answers: dict[str, Future[Any]]) -> dict[str, Future[Any]]:
    """Wait for Kafka's answer about each topic. Raises SharedTopicError if one does not come."""
    for topic, answer in answers.items():
        # The client's own errors, such as a timeout, have negative codes.
        if _error_code(answer) < 0:
            with _explained(topic, "described"):
                answer.result()
    return answers


def _is_denied(description: Future[Any], operation: AclOperation) -> bool:
    if code := _error_code(description):
        return code == KafkaError.TOPIC_AUTHORIZATION_FAILED
    allowed = description.result().authorized_operations
    return bool(allowed) and not {operation, AclOperation.ALL} & set(allowed)


def _settings(answer: Future[Any]) -> dict[str, str]:
    return {name: entry.value for name, entry in answer.result().items() if entry.value}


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
    )


def expires(settings: dict[str, str]) -> bool:
    """Whether Kafka deletes the old records of a topic with these settings."""
    limits = (int(settings.get(name, -1)) for name in ("retention.ms", "retention.bytes"))
    return "delete" in settings.get("cleanup.policy", "delete") and max(limits) >= 0
