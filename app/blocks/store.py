"""Reads and changes the block list in Kafka, for the operator's commands."""

from app.blocks.format import Block, block_key, block_value, read_block, read_key
from workers.messages import PoolConfig
from workers.topics.follower import read_topic
from workers.topics.reader import KafkaRecord
from workers.topics.shared import (
    BLOCKS,
    SharedTopicError,
    TopicWriter,
    ensure_topic,
    topic_settings,
)


class BlockNotChanged(Exception):
    """One line that says why the list was left as it is."""


class _Blocks(dict[tuple[str, str], Block]):
    def apply(self, records: list[KafkaRecord]) -> None:
        for record in records:
            if named := read_key(record.key):
                self.pop(named, None)
                if record.value is not None:
                    self[named] = read_block(*named, record.value)

    def reset(self) -> None:
        self.clear()

    def caught_up(self, as_of: float) -> None:
        """The topic is read once, and `read_topic` returns when that is done."""

    def fell_behind(self, error: SharedTopicError) -> None:
        raise error


def read_blocks(config: PoolConfig) -> list[Block]:
    """Return the blocks, oldest first. Raises SharedTopicError."""
    return list(_read(config).values())


def add_block(config: PoolConfig, block: Block) -> None:
    """Return once Kafka has it. Raises SharedTopicError or BlockNotChanged."""
    if ensure_topic(config, BLOCKS):
        _check_topic_keeps_blocks(config)
    existing = _read(config).get((block.kind, block.id))
    if existing and existing.cutoff > block.cutoff:
        raise BlockNotChanged(
            f"This {block.kind} has a block that stops more tokens. Remove it first to narrow it."
        )
    _write(config, block_key(block.kind, block.id), block_value(block))


def remove_block(config: PoolConfig, kind: str, id_: str) -> None:
    """Raises SharedTopicError or BlockNotChanged."""
    if (kind, id_) not in _read(config):
        raise BlockNotChanged(f"There is no block on this {kind}. Ids must match exactly.")
    _write(config, block_key(kind, id_), None)


def _read(config: PoolConfig) -> _Blocks:
    blocks = _Blocks()
    read_topic(config, BLOCKS.name, blocks)
    return blocks


def _write(config: PoolConfig, key: bytes, value: bytes | None) -> None:
    TopicWriter(config, BLOCKS.name, keep_trying_s=config.delivery_timeout_s).write([(key, value)])


def _check_topic_keeps_blocks(config: PoolConfig) -> None:
    """Somebody else may have created the topic, with Kafka's default retention of a week."""
    policy = topic_settings(config, BLOCKS.name).get("cleanup.policy")
    if policy != "compact":
        raise BlockNotChanged(
            f"{BLOCKS.name} has cleanup.policy={policy}, so Kafka would delete blocks. "
            "Set cleanup.policy=compact on it."
        )
