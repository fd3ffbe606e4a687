"""What `check` says about Kafka. This module tries the two logins, and lists the topics."""

from collections.abc import Iterator

from app.check.auth import check_rules
from app.check.data_topics import DataTopics
from app.check.finding import Fault, Finding, untrusted
from app.check.shared_topics import check_shared_topics
from app.config import Settings
from app.pool import command_config, own_pool
from app.registry.client import RegistryClient
from workers.messages import Cause, Failed
from workers.pool.launcher import PoolStartError
from workers.topics.admin import Admin
from workers.topics.shared import SharedTopicError


def check_kafka(
    settings: Settings, registry: RegistryClient, subjects: set[str] | None, *, in_full: bool
) -> Iterator[Finding]:
    """`subjects` is None if the registry could not list them. Unlisted ones are added to it."""
    config = command_config(settings)
    try:
        # Starting a pool shows whether librdkafka accepts the settings.
        with own_pool(config):
            admin = Admin(config)
        # The admin client inherits the producer's settings, so a fault of both is mended there.
        if isinstance(failure := admin.as_producer.cluster(), Failed):
            yield _connection_problem("kafka.producer", failure)
        elif isinstance(cluster := admin.cluster(), Failed):
            yield _connection_problem("kafka.admin", cluster)
        else:
            sizes = f"brokers: {len(cluster.brokers)}, topics: {len(cluster.topics)}"
            yield Finding("ok", "kafka.admin", f"connected; {sizes}")
            yield Finding("ok", "kafka.producer", "connected")
            data = DataTopics(settings, admin, cluster, registry, subjects, in_full=in_full)
            yield from check_rules(settings, cluster.topics)
            yield from data.check()
            yield from check_shared_topics(settings, admin, cluster, data.served)
    except PoolStartError as error:
        yield Fault.INVALID_SETTING.found("kafka", str(error))
    except SharedTopicError as error:
        yield Fault.KAFKA_UNAVAILABLE.found("kafka.admin", str(error), "kafka.admin")


def _connection_problem(section: str, failure: Failed) -> Finding:
    detail = failure.detail or "no answer"
    if failure.cause is Cause.REFUSED:
        return Fault.KAFKA_LOGIN_REFUSED.found(section, f"the login is refused: {detail}", section)
    text = f"Kafka cannot be reached: {detail}"
    certificate = untrusted(section, text, f"{section}.ssl.ca.location")
    return certificate or Fault.KAFKA_UNAVAILABLE.found(section, text, section)
