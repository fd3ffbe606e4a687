"""Reads and changes the block list in Kafka, for the operator's commands."""

from app.blocks.format import ERASED_VALUE, Block, block_key, block_value, blocks_in, erased_key
from app.terminal import CommandFailed
from workers.messages import PoolConfig
from workers.telemetry.activity.format import NONE, stored_id
from workers.topics.admin import Admin
from workers.topics.follower import all_records
from workers.topics.shared import BLOCKS, TopicWriter


def read_blocks(config: PoolConfig) -> list[Block]:
    """Return the blocks, oldest first. Raises SharedTopicError."""
    return list(blocks_in(read_list(config)))


def add_block(config: PoolConfig, block: Block) -> None:
    """Return once Kafka has it. Raises SharedTopicError or CommandFailed."""
    _ensure_topic(config)
    key = block_key(block.kind, block.id)
    existing = read_list(config).get(key)
    if existing is not None and next(blocks_in({key: existing})).cutoff > block.cutoff:
        raise CommandFailed(
            f"This {block.kind} has a block that stops more tokens. Remove it first to narrow it."
        )
    TopicWriter(config, BLOCKS.name(config)).write([(key, block_value(block))])


def remove_block(config: PoolConfig, kind: str, id_: str) -> None:
    """Remove a block. Raises SharedTopicError or CommandFailed.

    For a user, it also removes what `mark_erased` wrote, under any issuer.
    """
    # With an empty issuer, this is the start of the user's key for every issuer.
    erased = erased_key(stored_id(id_), NONE)
    keys = [
        key
        for key in read_list(config)
        if key == block_key(kind, id_) or (kind == "user" and key.startswith(erased))
    ]
    if not keys:
        raise CommandFailed(f"There is no block on this {kind}. Ids must match exactly.")
    TopicWriter(config, BLOCKS.name(config)).write((key, None) for key in keys)


def mark_erased(config: PoolConfig, user: str, issuer: str | None) -> None:
    """Stop the gateways from recording the user's refused posts."""
    _ensure_topic(config)
    key = erased_key(stored_id(user), stored_id(issuer))
    TopicWriter(config, BLOCKS.name(config)).write([(key, ERASED_VALUE)])


def is_erased(config: PoolConfig, user: str, issuer: str | None = None) -> bool:
    return erased_key(stored_id(user), stored_id(issuer)) in read_list(config)


def read_list(config: PoolConfig) -> dict[bytes, bytes]:
    """Return the last value of each key, in the order in which those were written."""
    values: dict[bytes, bytes] = {}
    for _, _, key, value in all_records(config, BLOCKS):
        values.pop(key or b"", None)
        if key and value is not None:
            values[key] = value
    return values


def _ensure_topic(config: PoolConfig) -> None:
    """Somebody else may have created the topic, with Kafka's default retention of a week."""
    admin = Admin(config)
    if not admin.ensure_topic(BLOCKS):
        return
    policy = admin.settings(BLOCKS.name(config)).get("cleanup.policy", "compact")
    if policy != "compact":
        raise CommandFailed(
            f"{BLOCKS.name(config)} has cleanup.policy={policy}, so Kafka would delete blocks. "
            "Set cleanup.policy=compact on it."
        )
