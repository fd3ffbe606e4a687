"""The long-lived objects of one process, and the list of the pipeline's rules."""

from collections.abc import Sequence
from functools import partial

from app.activity.observer import count_outcome
from app.auth.bearer import Authenticator
from app.blocks.block_list import BlockList, NotBlocked
from app.config import Settings
from app.overload.caps import Caps
from app.overload.cpu import CpuQueue
from app.pool import lazy_pool
from app.publish.kafka import Kafka
from app.publish.permissions import Permissions
from app.publish.pipeline import Observer, Pipeline
from app.publish.rules import KafkaLimits, Rule
from app.publish.topics import Topics
from app.quotas import Buckets, WithinQuota
from app.registry.catalog import Catalog


class Services:
    """All that one application's requests share.

    If no `kafka` is given, no thread or process starts until a request needs the producer pool.
    """

    def __init__(
        self,
        settings: Settings,
        kafka: Kafka | None,
        observers: Sequence[Observer],
        buckets: Buckets | None,
    ) -> None:
        self.settings = settings
        self.kafka = kafka or lazy_pool(settings)
        self.authenticator = Authenticator(settings.auth)
        self.caps = Caps(settings.server.threads)
        self.cpu = CpuQueue()
        self.blocks = BlockList(self.kafka)
        if kafka:
            self.blocks.watch()
        self.pipeline = build_pipeline(settings, self.kafka, observers, self.blocks, buckets)


def build_pipeline(
    settings: Settings,
    kafka: Kafka,
    observers: Sequence[Observer] = (),
    blocks: BlockList | None = None,
    buckets: Buckets | None = None,
) -> Pipeline:
    """The routes and the replay command both get their pipeline here."""
    topics = Topics(kafka, settings.is_public)
    blocks = blocks or BlockList(kafka)
    rules = build_rules(settings, topics, blocks, buckets or Buckets())
    if settings.records_activity:
        is_rehearsal = settings.server.rehearsal
        counting = partial(count_outcome, kafka.count_activity, blocks.may_be_erased, is_rehearsal)
        observers = [*observers, counting]
    return Pipeline(settings, Catalog(settings.registry), topics, kafka, rules, observers)


def build_rules(
    settings: Settings, topics: Topics, blocks: BlockList, buckets: Buckets
) -> list[Rule]:
    return [
        Permissions(),
        NotBlocked(blocks, topics),
        KafkaLimits(topics),
        # It comes last, so that no batch which is refused uses up any quota.
        WithinQuota(settings.quotas, buckets),
    ]
