"""Whether the topics that take posts can be written, and whether they keep what they take."""

from collections.abc import Iterable, Iterator, Mapping

from app.check.commands import add_replicas, change_settings
from app.check.finding import Fault, Finding, listed
from app.check.schemas import gateway_subjects, key_fields, unlisted_subjects
from app.config import Settings
from app.registry.client import RegistryClient
from workers.messages import Cluster
from workers.topics.admin import Admin

#: Kafka's default retention. With less, a consumer that is down over a holiday could miss records.
_WEEK_MS = 7 * 86_400_000
_RADAR_KEY = {"projectId", "userId", "sourceId"}
_KEEP_ALL = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


class DataTopics:
    """Its methods raise SharedTopicError if Kafka stops answering."""

    def __init__(
        self,
        settings: Settings,
        admin: Admin,
        cluster: Cluster,
        registry: RegistryClient,
        subjects: set[str] | None,
        *,
        in_full: bool,
    ) -> None:
        self._settings, self._admin, self._cluster = settings, admin, cluster
        self._subjects, self._in_full = subjects, in_full
        self._public = sorted(filter(settings.is_public, cluster.topics))
        #: The topics that have a value schema, or all public ones if the registry did not answer.
        self.served = self._public
        self._key_fields: dict[str, set[str]] = {}
        if subjects is not None:
            subjects |= unlisted_subjects(registry, self._public, subjects)
            self.served = [topic for topic in self._public if f"{topic}-value" in subjects]
            with_avro_keys = [t for t in self.served if not settings.topic(t).string_keys]
            self._key_fields = key_fields(registry, with_avro_keys)

    def check(self) -> Iterator[Finding]:
        if self._subjects is not None:
            yield from self._schemas(self._subjects)
        if closed := self._admin.as_producer.denied_topics(self.served, "WRITE"):
            # An operator may close some topics on purpose, but not all.
            fault = Fault.ALL_TOPICS_CLOSED if closed == self.served else Fault.TOPICS_CLOSED
            text = f"its account may not write to {listed(closed, in_full=True)}"
            yield fault.found("kafka.producer", text)
        known = self._admin.settings_of(self.served)
        if hidden := [topic for topic in self.served if topic not in known]:
            text = f"its account cannot read the limits of {listed(hidden, in_full=self._in_full)}"
            yield Fault.SETTINGS_HIDDEN.found("kafka.admin", text)
        yield from check_partitions(self._cluster, {t: known.get(t, {}) for t in self.served})
        # The mock has no settings, and keeps nothing anyway.
        if not self._admin.is_mock:
            yield from self._retention(known)
            yield from self._replication(known)

    def _about(
        self, topics: list[str], fault: Fault, text: str, *blanks: str, commands: Iterable[str] = ()
    ) -> Iterator[Finding]:
        """Yield one finding for all these topics, or none if there are none."""
        if topics:
            names = listed(topics, in_full=self._in_full)
            yield fault.found("topics", f"{text}: {names}", *blanks, commands=commands)

    def _schemas(self, subjects: set[str]) -> Iterator[Finding]:
        """Most are only warnings, since a cluster may hold topics that are not for the gateway."""
        no_value = [topic for topic in self._public if topic not in self.served]
        text = "no value schema, so all posts get 422"
        yield from self._about(no_value, Fault.MISSING_SCHEMA, text, "value")
        no_key = [
            topic
            for topic in self.served
            if f"{topic}-key" not in subjects and not self._settings.topic(topic).string_keys
        ]
        text = "no key schema, so posts with a key get 422"
        yield from self._about(no_key, Fault.MISSING_SCHEMA, text, "key")
        named = {name.rpartition("-")[0] for name in gateway_subjects(self._settings, subjects)}
        text = "schemas, but no topic that kafka.admin can see, so posts get 404"
        yield from self._about(list(named - {*self._public}), Fault.MISSING_TOPIC, text)
        if not self._settings.auth.providers:
            no_user = [topic for topic, names in self._key_fields.items() if "userId" not in names]
            text = "no userId in the key schema, so participants' posts get 403"
            yield from self._about(no_user, Fault.KEY_WITHOUT_USER, text)
        text = f"{len(self.served) - len(no_key)} of {len(self._public)} have their schemas"
        yield (
            Finding("ok", "topics", text) if self.served else Fault.NO_TOPICS.found("topics", text)
        )

    def _retention(self, known: Mapping[str, dict[str, str]]) -> Iterator[Finding]:
        by_device, others, short = [], [], []
        for topic, settings in known.items():
            fields = self._key_fields.get(topic, set())
            if "compact" in settings.get("cleanup.policy", ""):
                if "sourceId" in fields and fields <= _RADAR_KEY:
                    by_device.append(topic)
                elif not self._settings.topic(topic).tombstones:
                    others.append(topic)
            elif _is_short(settings):
                short.append(topic)
        for topics, fault, text in (
            (by_device, Fault.COMPACTED_DATA, "compacted, so Kafka keeps one record per device"),
            (others, Fault.COMPACTED_TOPIC, "compacted, so Kafka keeps one record per key"),
            (short, Fault.SHORT_RETENTION, "Kafka may delete records within a week"),
        ):
            yield from self._about(
                topics, fault, text, commands=[change_settings(topics, _KEEP_ALL)]
            )

    def _replication(self, known: Mapping[str, dict[str, str]]) -> Iterator[Finding]:
        cluster = self._cluster
        single = [topic for topic in self.served if fewest_replicas(cluster, topic) < 2]
        commands = [add_replicas(cluster, single, 3)] if len(cluster.brokers) > 1 else []
        text = "one replica, so a lost disk loses acknowledged records"
        yield from self._about(single, Fault.ONE_REPLICA, text, commands=commands)
        safe = {"min.insync.replicas": "2", "unclean.leader.election.enable": "false"}
        lossy = [
            topic
            for topic, settings in known.items()
            if topic not in single
            and (
                settings.get("min.insync.replicas") == "1"
                or settings.get("unclean.leader.election.enable") == "true"
            )
        ]
        text = "a change of leader can lose acknowledged records"
        commands = [change_settings(lossy, safe)]
        yield from self._about(lossy, Fault.LOSSY_FAILOVER, text, commands=commands)


def _is_short(settings: Mapping[str, str]) -> bool:
    """Any limit on size counts, since a busy partition can reach it within hours."""
    age_ms, size_bytes = (int(settings.get(f"retention.{unit}", -1)) for unit in ("ms", "bytes"))
    return 0 <= age_ms < _WEEK_MS or size_bytes >= 0


def fewest_replicas(cluster: Cluster, topic: str) -> int:
    return min((len(each.replicas) for each in cluster.topics[topic].values()), default=0)


def check_partitions(cluster: Cluster, topics: Mapping[str, dict[str, str]]) -> Iterator[Finding]:
    """Report the partitions that cannot be written now. Each topic comes with its settings."""
    for topic, settings in topics.items():
        partitions, needed = cluster.topics[topic], int(settings.get("min.insync.replicas", 1))
        if lost := [str(number) for number, each in partitions.items() if each.leader < 0]:
            text = f"{topic} has partitions with no leader: {', '.join(lost)}"
            yield Fault.NO_LEADER.found("topics", text)
        elif few := [str(n) for n, each in partitions.items() if len(each.in_sync) < needed]:
            text = f"{topic} has partitions with under {needed} replicas in sync: {', '.join(few)}"
            yield Fault.TOO_FEW_IN_SYNC.found("topics", text)
