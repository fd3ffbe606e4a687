"""Copies what waits in the topic of version 0.1 or 0.2, so that the operator can delete that topic.

The old topic is only read. Until it is deleted, an entry and its copy count as one, so an
interrupted migration changes nothing that a command shows.
"""

from contextlib import closing
from typing import NamedTuple

from app.config import Settings
from app.errors import Unavailable
from app.pool import command_config
from app.quarantine.backlog import Backlog
from app.quarantine.store import QuarantineWriter, rounds
from app.terminal import show_progress
from workers.topics.admin import Admin
from workers.topics.quarantine import examine_quarantine


class Migration(NamedTuple):
    copied: int
    #: Records of the old topic that are not entries, and so have no copy.
    unreadable: int
    #: Whether the old topic has grown meanwhile, since an old gateway is still running.
    is_in_use: bool


def migrate_entries(settings: Settings) -> Migration | None:
    """Return None if there is no old topic. Raises SharedTopicError or CheckFailed."""
    config, copied, unreadable = command_config(settings), 0, 0
    writer = QuarantineWriter(config)
    with closing(Backlog(settings, show_progress)) as backlog:
        if (old_topic := backlog.old_topic) is None:
            return None
        if obstacle := examine_quarantine(Admin(config)).obstacle:
            raise Unavailable(obstacle)
        for group in rounds(backlog.not_copied(), lambda held: len(held.stored.value or b"")):
            entries = [(held.place, held.entry) for held in group if held.entry]
            writer.copy(entries)
            copied += len(entries)
            unreadable += len(group) - len(entries)
    with closing(Backlog(settings, show_progress)) as after:
        writer.remove(after.stale_copies())
    return Migration(copied, unreadable, after.offsets.get(old_topic) != backlog.offsets[old_topic])
