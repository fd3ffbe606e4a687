"""Reads and changes the block list in Kafka, for the operator's commands."""

from contextlib import closing

from app.blocks.format import Block, block_key, block_value, read_block, read_key
from workers.messages import PoolConfig
from workers.topics.admin import Admin
from workers.topics.follower import TopicCursor
from workers.topics.shared import BLOCKS, TopicWriter


class BlockNotChanged(Exception):
    """One line that says why the list was left as it is."""


def read_blocks(config: PoolConfig) -> list[Block]:
    """Return the blocks, oldest first. Raises SharedTopicError."""
    return list(_read(config).values())


def add_block(config: PoolConfig, block: Block) -> None:
    """Return once Kafka has it. Raises SharedTopicError or BlockNotChanged."""
    admin = Admin(config)
    if admin.ensure_topic(BLOCKS):
        _check_topic_keeps_blocks(admin)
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


def _read(config: PoolConfig) -> dict[tuple[str, str], Block]:
    blocks: dict[tuple[str, str], Block] = {}
    with closing(TopicCursor(config, BLOCKS.name)) as cursor:
        for record in cursor.new_records():
            if named := read_key(record.key):
                blocks.pop(named, None)
                if record.value is not None:
                    blocks[named] = read_block(*named, record.value)
    return blocks


def _write(config: PoolConfig, key: bytes, value: bytes | None) -> None:
    TopicWriter(config, BLOCKS.name).write([(key, value)])


def _check_topic_keeps_blocks(admin: Admin) -> None:
    """Somebody else may have created the topic, with Kafka's default retention of a week."""
    policy = admin.settings(BLOCKS.name).get("cleanup.policy", "compact")
    if policy != "compact":
        raise BlockNotChanged(
            f"{BLOCKS.name} has cleanup.policy={policy}, so Kafka would delete blocks. "
            "Set cleanup.policy=compact on it."
        )
