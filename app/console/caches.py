"""The console's local caches of activity, quarantine and blocks. Threads keep them current."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass

from app.activity.store import ActivityStore
from app.blocks.format import Block
from app.blocks.store import read_blocks
from app.config import Settings
from app.errors import CheckFailed
from app.pool import command_config
from app.quarantine.backlog import Backlog, QuarantineEntry
from workers.telemetry.activity.format import stored_id
from workers.topics.follower import TopicCursor
from workers.topics.shared import ACTIVITY, SharedTopicError

log = logging.getLogger(__name__)

_MAX_GROUPS = 20
_POSITION = re.compile(r"^records\[\d+\]\.")


@dataclass(slots=True)
class Waiting:
    """A participant's quarantine entries that share a source, a topic and a reason."""

    source: str
    topic: str
    reason: str
    count: int = 0
    last_ms: int = 0


class LocalCaches:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._config = command_config(settings)
        self.activity = ActivityStore()
        #: By kind and id. None until the list has been read.
        self.blocks: dict[tuple[str, str], Block] | None = None
        #: By project and user. None until the topic has been read.
        self.quarantine: dict[tuple[str, str], list[Waiting]] | None = None
        #: Why a cache is out of date, by its name.
        self.errors: dict[str, str] = {}
        self._cursor = TopicCursor(self._config, ACTIVITY.name)
        self._quarantine_offsets: dict[str, dict[int, range]] | None = None
        self._stopped = threading.Event()

    def start(self) -> None:
        self._repeat("activity", lambda: self._cursor.catch_up(self.activity), 0.5)
        self._repeat("blocks", self._read_blocks, 2.0)
        self._repeat("quarantine", self._read_quarantine, 2.0)

    def stop(self) -> None:
        self._stopped.set()

    @property
    def is_loaded(self) -> bool:
        return self.activity.current_at_epoch_s is not None

    @property
    def percent_loaded(self) -> int:
        first, last = self.activity.offsets_read or (0, 0)
        end = self._cursor.offsets.get(0, range(0)).stop
        return min(99, 100 * (last - first) // max(1, end - first))

    def _repeat(self, name: str, read: Callable[[], None], pause_s: float) -> None:
        def run() -> None:
            while not self._stopped.is_set():
                started_at = time.thread_time()
                try:
                    read()
                    self.errors.pop(name, None)
                except Exception as error:
                    if name not in self.errors:
                        is_known = isinstance(error, SharedTopicError | CheckFailed)
                        log.error("Cannot read %s: %s", name, error, exc_info=not is_known)
                    self.errors[name] = str(error)
                # Blocks and quarantine are read whole each time, so large ones are read less often.
                rest_s = 0.0 if name == "activity" else 10 * (time.thread_time() - started_at)
                self._stopped.wait(pause_s + rest_s)

        threading.Thread(target=run, name=f"read {name}", daemon=True).start()

    def _read_blocks(self) -> None:
        self.blocks = {(each.kind, stored_id(each.id)): each for each in read_blocks(self._config)}

    def _read_quarantine(self) -> None:
        with closing(Backlog(self._settings)) as backlog:
            if backlog.offsets != self._quarantine_offsets:
                self.quarantine = _grouped(backlog)
                self._quarantine_offsets = backlog.offsets


def _grouped(backlog: Iterable[QuarantineEntry]) -> dict[tuple[str, str], list[Waiting]]:
    """Keep what the entries say about themselves, and nothing of their values."""
    found: dict[tuple[str, str], dict[tuple[str, str, str], Waiting]] = {}
    for quarantined in backlog:
        if (entry := quarantined.entry) is None:
            continue
        owner = quarantined.owner
        groups = found.setdefault((stored_id(owner.project), stored_id(owner.user)), {})
        name = stored_id(owner.source), entry.topic, _POSITION.sub("", entry.reason)[:300]
        if name not in groups and len(groups) >= _MAX_GROUPS:
            name = "", "", "Other reasons"
        group = groups.setdefault(name, Waiting(*name))
        group.count += 1
        group.last_ms = max(group.last_ms, entry.time_ms)
    return {owner: list(groups.values()) for owner, groups in found.items()}
