"""What the errors of a Kafka client mean for the gateway's own clients."""

import math
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from workers.messages import CONNECT_S, UNKNOWN_OUTCOME, Cause, Failed

#: librdkafka reports the same connection error at most once in 30 s.
_ERROR_MEMORY_S = 35.0

TIMEOUTS = (KafkaError._MSG_TIMED_OUT, KafkaError._TIMED_OUT, KafkaError.REQUEST_TIMED_OUT)
REFUSALS = (
    KafkaError._AUTHENTICATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)
#: The partition lacks a leader or replicas for now.
_SHORTAGES = (
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._TRANSPORT,
)
_BROKEN_CLIENT = (KafkaError._FATAL, KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)


def delivery_failure(error: KafkaError) -> Failed:
    code = error.code()
    if code in TIMEOUTS:
        cause, text = Cause.TIMEOUT, "Kafka did not acknowledge the records in time"
    elif code in REFUSALS:
        cause, text = Cause.REFUSED, "Kafka refuses the gateway's own login or rights"
    elif code in _SHORTAGES or code in _BROKEN_CLIENT:
        cause, text = Cause.INTERRUPTED, "Kafka cannot take the records now"
    elif code == KafkaError.INVALID_TIMESTAMP:
        cause, text = Cause.FAILED, "The gateway's clock seems to differ from Kafka's"
    else:
        cause, text = Cause.FAILED, "Kafka did not take the records"
    return Failed(cause, f"{text} ({error.name()}). {UNKNOWN_OUTCOME}", error.str())


class ConnectionErrors:
    """The recent connection errors of clients that share their settings.

    librdkafka retries a failed connection or login by itself, so a request only times out. The
    cause comes to `error_cb`.
    """

    def __init__(self) -> None:
        #: Whether Kafka has answered since the last refused login or handshake.
        self.is_confirmed = False
        self._latest: KafkaError | None = None
        self._latest_at = -math.inf
        self._connected_by = time.monotonic() + CONNECT_S

    def note(self, error: KafkaError) -> None:
        """The client's `error_cb`."""
        is_refusal = error.code() == KafkaError._AUTHENTICATION
        if is_refusal or error.code() == KafkaError._SSL:
            self.is_confirmed = False
        if is_refusal or not (self.refused_login() or error.code() == KafkaError._ALL_BROKERS_DOWN):
            self._latest, self._latest_at = error, time.monotonic()

    def login_failure(self) -> Failed | None:
        """Return the answer for a request that wrote nothing, if Kafka refuses the login."""
        if refusal := self.refused_login():
            text = "Kafka refuses the gateway's own login. Nothing was written."
            return Failed(Cause.REFUSED, text, refusal.str())
        return None

    def refused_login(self) -> KafkaError | None:
        error = self._recent()
        return error if error is not None and error.code() == KafkaError._AUTHENTICATION else None

    def list_topics(
        self, client: Any, timeout_s: float, poll: Callable[[], None] | None = None
    ) -> Any:
        """Return the client's ClusterMetadata, or a Failed that names the cause.

        A client that is still making its first connection is waited for beyond `timeout_s`, until
        it reports an error. `poll` fetches the errors of a client that no other thread is polling.
        """
        while True:
            try:
                listing = client.list_topics(timeout=timeout_s)
            except KafkaException as failure:
                if poll:
                    poll()
                if refusal := self.login_failure():
                    return refusal
                error = self._recent()
                if error or self.is_confirmed or time.monotonic() > self._connected_by:
                    text = "Kafka cannot be reached. Nothing was written."
                    return Failed(Cause.UNAVAILABLE, text, (error or failure.args[0]).str())
            else:
                self.is_confirmed, self._latest = True, None
                return listing

    def _recent(self) -> KafkaError | None:
        return self._latest if time.monotonic() - self._latest_at < _ERROR_MEMORY_S else None
