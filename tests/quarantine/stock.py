"""Apache Kafka as a RADAR installation has it, and what is on its disk."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from confluent_kafka.admin import AclOperation

from tests.ops.operator import scram_logins
from tests.ops.test_real_kafka import allow
from tests.support.site import Site

#: What RADAR's `shared-service-user` may do with every topic. It lacks Delete and AlterConfigs.
STOCK_RIGHTS = ("READ", "WRITE", "ALTER", "CREATE", "DESCRIBE", "DESCRIBE_CONFIGS")
#: With these, Kafka compacts a topic within a test's patience.
QUICK = {"segment_ms": 1000, "max_compaction_lag_ms": 1000}


class LimitedSite(Site):
    """Its settings log in with an account that has only the rights which were granted."""

    def grant(self, rights: Iterable[str] = STOCK_RIGHTS, topic: str = "*") -> None:
        for right in rights:
            allow(self, self.broker.security.describer, topic, AclOperation[right])
        # The broker applies changes in order, so it has the rights once it has a later topic.
        self.topic()

    def gateway_file(self, **sections: Any) -> dict[str, Any]:
        account = self.broker.security.describer
        kafka = scram_logins(self.broker.security, admin=account, producer=account)
        return super().gateway_file(kafka=kafka, **sections)

    def topics_on_disk_with(self, text):
        """Search every segment file. Compressed records are not found."""
        topics = set()
        for path in self.broker.directory.glob("node-*/data/*/*.log*"):
            with suppress(FileNotFoundError):
                if text.encode() in path.read_bytes():
                    topics.add(path.parent.name.rpartition("-")[0])
        return topics
