"""The long-lived objects of one process, and the list of the pipeline's rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from app.activity.observer import count_outcome
from app.auth.bearer import Authenticator
from app.blocks.block_list import BlockList, NotBlocked
from app.config import Settings
from app.publish.kafka import Kafka
from app.publish.permissions import Permissions
from app.publish.pipeline import Observer, Pipeline
from app.publish.rules import KafkaLimits, QuarantineKeepsEntries, Rule
from app.publish.topics import Topics
from app.quotas import Buckets, WithinQuota
from app.registry.catalog import Catalog

if TYPE_CHECKING:
    from app.overload.caps import Admission

_MIN_BATCH_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    kafka: Kafka
    authenticator: Authenticator
    admission: "Admission"
    pipeline: Pipeline
    blocks: BlockList


def build_pipeline(
    settings: Settings,
    kafka: Kafka,
    observers: Sequence[Observer] = (),
    blocks: BlockList | None = None,
    buckets: Buckets | None = None,
) -> Pipeline:
    """The routes and the replay command both get their pipeline here."""
    topics = Topics(kafka, settings.quarantine.topic)
    rules = build_rules(settings, topics, blocks or BlockList(kafka), buckets or Buckets())
    if settings.records_activity:
        counting = partial(count_outcome, kafka.count_activity, settings.server.rehearsal)
        observers = [*observers, counting]
    return Pipeline(settings, Catalog(settings.registry), topics, kafka, rules, observers)


def build_rules(
    settings: Settings, topics: Topics, blocks: BlockList, buckets: Buckets
) -> list[Rule]:
    # A RecordSet holds its key once, but Kafka gets it with every record.
    max_batch_bytes = max(_MIN_BATCH_BYTES, 2 * settings.server.max_request_bytes)
    return [
        Permissions(),
        NotBlocked(blocks, topics),
        QuarantineKeepsEntries(settings.quarantine, topics),
        KafkaLimits(topics, max_batch_bytes),
        # It comes last, so that no batch which is refused uses up any quota.
        WithinQuota(settings.quotas, buckets),
    ]
