"""What has gone wrong in a Kafka client, which each of its deliveries needs to know.

After some errors librdkafka starts a new producer epoch. A record that awaits a retry then gets a
new sequence number, so Kafka may store it twice and acknowledge it once. No record need fail for
that to happen, and the only sign of it is a line in librdkafka's debug log.
"""

import logging
import math
import sys
import time
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError

#: The lowest level that each `log_level` shows. Debug lines also need a `debug` property.
_LEAST_LEVELS = [logging.CRITICAL] * 3 + [logging.ERROR, logging.WARNING] + [logging.INFO] * 3


class Setbacks:
    def __init__(self, properties: Mapping[str, Any]) -> None:
        """`properties` are the client's, as the operator has set them."""
        self._debug = properties.get("debug")
        level = _LEAST_LEVELS[int(properties.get("log_level", 6))]
        self._least_level = logging.DEBUG if self._debug else level
        # No delivery that ends sooner can have been retried. The backoff is jittered by a fifth.
        self._shortest_retry_s = int(properties.get("retry.backoff.ms", 100)) * 0.75 / 1000
        self._new_epoch_at = -math.inf
        #: The error that has broken the client, if one has.
        self.fatal: KafkaError | None = None

    def properties(self) -> dict[str, Any]:
        """What a client needs to report here. A healthy one logs nothing about epochs."""
        return {"debug": f"{self._debug},eos" if self._debug else "eos", "logger": self}

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        """Called from `poll`, before the report of any record that is sent in the new epoch."""
        if facility == "IDEMPSTATE" and "-> Drain" in text:
            self._new_epoch_at = time.monotonic()
        if level >= self._least_level:
            print(template % (facility, client, text), file=sys.stderr, flush=True)

    def may_have_repeated(self, started_at: float) -> bool:
        may_have_retried = time.monotonic() - started_at > self._shortest_retry_s
        return may_have_retried and self._new_epoch_at >= started_at
