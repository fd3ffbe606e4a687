"""Local copies of all that the console judges: activity, blocks, quarantine and the roster."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass

import click
from msgspec.structs import replace

from app.activity.store import ActivityStore
from app.activity.summary import Name
from app.blocks.format import Block, blocks_in, erased_key
from app.blocks.store import read_list
from app.config import ConfigError, Settings
from app.errors import CheckFailed
from app.pool import command_config
from app.quarantine.backlog import Backlog, QuarantineEntry
from app.quarantine.rows import without_positions
from app.roster.format import Roster
from app.roster.portal import PortalError, fetch_roster
from app.roster.store import last_roster, save_roster
from app.terminal import printable, show_progress
from workers.telemetry.activity.format import NONE, stored_id
from workers.topics.follower import TopicCursor
from workers.topics.shared import ACTIVITY, SharedTopicError

log = logging.getLogger(__name__)

_PAUSES_S = {"activity": 0.5, "blocks": 2.0, "quarantine": 2.0, "roster": 60.0}
_EXPECTED_FAILURES = (SharedTopicError, CheckFailed, PortalError)
_MAX_GROUPS = 50


@dataclass(slots=True)
class Waiting:
    """A participant's quarantine entries that share a source, a topic and a reason."""

    source: str
    topic: str
    reason: str
    count: int = 0
    last_ms: int = 0


class LocalCaches:
    """Call `read_once` for a command, or `follow` to have threads keep the copies current."""

    def __init__(self, settings: Settings, project: str | None = None) -> None:
        self.settings = settings
        self._config = command_config(settings)
        self.activity = ActivityStore(project)
        #: By kind and id. None until the list has been read.
        self.blocks: dict[tuple[str, str], Block] | None = None
        self.quarantine: dict[Name, list[Waiting]] = {}
        self.roster: Roster | None = None
        #: Why a copy is out of date, by its name.
        self.errors: dict[str, str] = {}
        self._readers = {
            "activity": self._read_activity,
            "blocks": self._read_blocks,
            "quarantine": self._read_quarantine,
            "roster": self._read_roster,
        }
        self._untried = {"blocks", "quarantine", "roster"}
        self._block_keys: set[bytes] = set()
        self._saved_roster: Roster | None = None
        self._cursor = TopicCursor(self._config, ACTIVITY.name(self._config))
        self._quarantine_offsets: dict[str, dict[int, range]] | None = None

    def read_once(self) -> None:
        """Raises SharedTopicError if the activity cannot be read. Other failures go to `errors`."""
        with closing(self.activity), closing(self._cursor), ThreadPoolExecutor() as threads:
            others = [threads.submit(self._read, name) for name in _PAUSES_S if name != "activity"]
            show_progress(f"Reading {ACTIVITY.name(self._config)}")
            self._read_activity()
            for reading in others:
                reading.result()
            show_progress("")

    def print_errors(self) -> None:
        for name, error in self.errors.items():
            click.echo(printable(f"Cannot read the {name}: {error}"), err=True)

    def follow(self, load_settings: Callable[[], Settings]) -> None:
        """After a failure the settings are loaded again, since a password may have been changed."""

        def run(name: str) -> None:
            while True:
                started_at, earlier_error = time.thread_time(), self.errors.get(name)
                try:
                    self._read(name)
                except Exception as error:
                    log.exception("Cannot read %s", name)
                    self.errors[name] = earlier_error = type(error).__name__
                if name in self.errors:
                    if not earlier_error:
                        log.error("Cannot read %s: %s", name, self.errors[name])
                    with suppress(ConfigError):
                        self._reconnect(load_settings())
                # All but the activity are read whole each time, so large ones are read less often.
                rest_s = 0.0 if name == "activity" else 10 * (time.thread_time() - started_at)
                time.sleep(_PAUSES_S[name] + rest_s)

        for name in self._readers:
            threading.Thread(target=run, args=[name], name=f"read {name}", daemon=True).start()

    @property
    def is_loaded(self) -> bool:
        """Whether the activity has been read, and each other copy has been tried at least once.

        A page that came sooner could tell staff to chase somebody who has left.
        """
        return self.activity.current_at_epoch_s is not None and not self._untried

    @property
    def percent_loaded(self) -> int:
        first, last = self.activity.offsets_read or (0, 0)
        end = self._cursor.offsets.get(0, range(0)).stop
        share_read = (last - first) / max(1, end - first)
        return min(99, int(50 * share_read * (1 + self.activity.share_summarized)))

    def is_erased(self, user: str) -> bool:
        return erased_key(user, NONE) in self._block_keys

    def _reconnect(self, new: Settings) -> None:
        if (new.kafka, new.registry) != (self.settings.kafka, self.settings.registry):
            log.info("The settings for Kafka or the registry have changed, and are used from now")
            self.settings = replace(self.settings, kafka=new.kafka, registry=new.registry)
            self._config = command_config(self.settings)

    def _read(self, name: str) -> None:
        try:
            self._readers[name]()
            self.errors.pop(name, None)
        except _EXPECTED_FAILURES as error:
            self.errors[name] = str(error)
        finally:
            self._untried.discard(name)

    def _read_activity(self) -> None:
        self._cursor.reconnect(self._config)
        self._cursor.catch_up(self.activity)

    def _read_blocks(self) -> None:
        records = read_list(self._config)
        self._block_keys = set(records)
        self.blocks = {(each.kind, stored_id(each.id)): each for each in blocks_in(records)}

    def _read_quarantine(self) -> None:
        with closing(Backlog(self.settings)) as backlog:
            if backlog.offsets != self._quarantine_offsets:
                self.quarantine = _grouped(backlog)
                self._quarantine_offsets = backlog.offsets

    def _read_roster(self) -> None:
        if (portal := self.settings.console.portal) is None:
            return
        try:
            roster = self.roster = fetch_roster(portal)
        except PortalError:
            with suppress(SharedTopicError):
                self.roster = self.roster or last_roster(self._config)
            raise
        try:
            # The list is read afresh, so that somebody who has just been erased is not stored.
            marks = read_list(self._config)
            roster = roster.without(lambda user: erased_key(user, NONE) in marks)
            saved = self._saved_roster or last_roster(self._config)
            if saved is None or replace(saved, read_ms=roster.read_ms) != roster:
                save_roster(self._config, roster)
            self._saved_roster = roster
        except SharedTopicError as error:
            log.warning("No copy of the roster is kept for when the portal is down. %s", error)


def _grouped(backlog: Iterable[QuarantineEntry]) -> dict[Name, list[Waiting]]:
    """Keep what the entries say about themselves, and nothing of their values."""
    found: dict[Name, dict[tuple[str, str, str], Waiting]] = {}
    for quarantined in backlog:
        if (entry := quarantined.entry) is None:
            continue
        owner, token = quarantined.owner, entry.token
        project = owner.project or next(iter(token.projects), None)
        ids = token.provider, project, token.subject if token.provider else owner.user
        groups = found.setdefault(Name(False, *map(stored_id, ids)), {})
        name = stored_id(owner.source), entry.topic, without_positions(entry.reason)[:300]
        if name not in groups and len(groups) >= _MAX_GROUPS:
            name = NONE, NONE, "Other reasons"
        group = groups.setdefault(name, Waiting(*name))
        group.count += 1
        group.last_ms = max(group.last_ms, entry.time_ms)
    return {name: list(groups.values()) for name, groups in found.items()}
