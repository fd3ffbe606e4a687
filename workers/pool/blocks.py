"""The gateway's one copy of the block list, which the web workers fetch from the first producer.

A reload replaces the web workers but not the producers. So a reload lifts no block, and the new web
workers have the list at once, even while the topic cannot be read.
"""

import logging
import secrets

from msgspec.structs import replace

from workers.messages import UNKNOWN, Blocks
from workers.topics.reader import KafkaRecord
from workers.topics.shared import SharedTopicError

logger = logging.getLogger(__name__)


class BlockReplica:
    """A follower's thread fills it. Other threads see only lists that were read to their end."""

    def __init__(self) -> None:
        self._published = Blocks(UNKNOWN, None, None)
        self._records: dict[bytes, bytes] = {}
        self._has_changed = True
        #: The blocks from before the topic was read again, of which it has said nothing since.
        self._unaccounted: set[bytes] = set()

    def since(self, revision: int) -> Blocks:
        published = self._published
        return replace(published, records=None) if revision == published.revision else published

    def apply(self, records: list[KafkaRecord]) -> None:
        self._has_changed = True
        for _, _, key, value in records:
            if key is not None:
                self._unaccounted.discard(key)
                if value is None:
                    self._records.pop(key, None)
                else:
                    self._records[key] = value

    def reset(self) -> None:
        self._unaccounted.update(self._records)
        self._records, self._has_changed = {}, True

    def caught_up(self, as_of: float) -> None:
        published = replace(self._published, confirmed_at=as_of, error=None)
        if self._has_changed:
            # A revision is random, so that no web worker takes a new producer's list for the old.
            published = replace(published, revision=secrets.randbits(62), records={**self._records})
        self._published, self._has_changed = published, False
        if lost := len(self._unaccounted):
            self._unaccounted.clear()
            text = "%d blocks were lost, since their topic no longer holds them. Add them again."
            logger.error(text, lost)

    def fell_behind(self, error: SharedTopicError) -> None:
        self._published = replace(self._published, error=str(error))
