"""The command that removes one participant from everything that Sluicegate itself keeps."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click

from app.activity.erase import SETTLE_S, UserActivity
from app.activity.search import SEEN_IN
from app.audit import Action, by_option, confirm, reason_option, record_action
from app.blocks.format import digest_of
from app.blocks.store import is_erased, mark_erased, read_blocks
from app.cli import one_line_failures
from app.config import Settings, load_settings
from app.pool import command_config
from app.quarantine.backlog import Backlog, Selection
from app.quarantine.store import QuarantineWriter
from app.roster.store import remove_from_roster
from app.terminal import config_argument, one_text, printable, show_progress, utc_text
from workers.topics.admin import Admin
from workers.topics.compaction import COMPACTION_ADVICE, seconds_until_gone
from workers.topics.shared import ACTIVITY, QUARANTINE, ROSTER, SharedTopic


@click.command("erase")
@config_argument
@click.option(
    "--user", required=True, multiple=True, callback=one_text, help="The participant's userId."
)
@click.option("--issuer", help="For another provider's user: its issuer. --user is the subject.")
@reason_option
@by_option
@click.option("--yes", is_flag=True, help="Do not ask first.")
def erase(
    config: Path | None, user: str, issuer: str | None, reason: str | None, by: str, yes: bool
) -> None:
    """Remove one participant from quarantine, the recorded activity and the copy of the roster.

    Exits with 1 if anything of theirs may be left there.
    """
    with closing(_Erasure(load_settings(config), user, issuer)) as erasure:
        if not yes:
            reason = confirm(f"{erasure.preview()}. There is no other copy. Erase them?", reason)
        erasure.run(by, reason)
    click.echo("Not touched: the data topics, blocks, the gateways' logs, exports and backups.")
    sys.exit(0 if erasure.is_complete else 1)


class _Erasure:
    def __init__(self, settings: Settings, user: str, issuer: str | None) -> None:
        self._settings = settings
        self._config = command_config(settings)
        self._user, self._issuer = user, issuer
        self._chosen = Selection(user=user, provider=issuer)
        self._activity = UserActivity(self._config, user, issuer)
        self._listed_topics: set[str] = set()
        self._entries: set[bytes] = set()
        self._failed_steps: set[str] = set()
        self._was_erased = self._is_blocked = self._was_in_roster = False
        self.is_complete = True

    def close(self) -> None:
        self._activity.close()

    def preview(self) -> str:
        with closing(Backlog(self._settings, show_progress)) as backlog:
            entries = sum(map(self._chosen.has, backlog))
        self._activity.read()
        rows = len(self._activity.rows)
        return f"{self._user!r} has quarantine entries: {entries}, activity rows: {rows}"

    def run(self, by: str, reason: str | None) -> None:
        """Remove the user's data, wait for the gateways, and remove it once more.

        A gateway may still be writing what it received just before the first removal.
        """
        with self._step("record"):
            self._record(by, reason)
        settled_at = time.monotonic() + SETTLE_S
        self._sweep(is_last=False)
        show_progress("Waiting for the gateways")
        time.sleep(max(0, settled_at - time.monotonic()))
        show_progress("")
        self._sweep(is_last=True)
        if self.is_complete:
            self._say_what_is_known()

    def _say_what_is_known(self) -> None:
        if self._entries or self._activity.rows or self._was_in_roster:
            if not self._listed_topics:
                click.echo(f"No data topic holds their records, {SEEN_IN}.")
            if not self._is_blocked:
                click.echo("The user is not blocked, so whatever they send from now on is taken.")
        elif self._was_erased:
            click.echo("This id was erased before, and Sluicegate has not seen it since.")
        else:
            click.echo(f"Sluicegate has never seen this user, {SEEN_IN}. Check the id.")

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        """If one topic fails, the participant is still erased from the others."""
        try:
            with one_line_failures():
                yield
        except click.ClickException as failure:
            if name not in self._failed_steps:
                failure.show()
            self._failed_steps.add(name)
            self.is_complete = False

    def _record(self, by: str, reason: str | None) -> None:
        for block in read_blocks(self._config):
            if (block.kind, block.id, block.cutoff) == ("user", self._user, math.inf):
                self._is_blocked, reason = True, reason or block.reason
        self._was_erased = is_erased(self._config, self._user, self._issuer)
        record_action(self._config, Action("erase", f"user {digest_of(self._user)}", by, reason))
        mark_erased(self._config, self._user, self._issuer)

    def _sweep(self, *, is_last: bool) -> None:
        with self._step("quarantine"), closing(Backlog(self._settings, show_progress)) as backlog:
            found, unreadable = [], 0
            for held in backlog:
                if self._chosen.has(held):
                    found.append(held.place)
                else:
                    unreadable += held.defect is not None
            # A migration that was interrupted may have left a copy of an entry that is removed.
            QuarantineWriter(self._config).remove(found + backlog.stale_copies())
            self._entries.update(place.key for place in found)
            if is_last:
                self._report_quarantine(backlog, unreadable)
        with self._step("activity"):
            self._activity.read()
            # Only the activity knows these, so they are printed before it is removed.
            if topics := sorted(self._activity.data_topics - self._listed_topics):
                self._listed_topics.update(topics)
                click.echo(f"Data topics that hold their records, {SEEN_IN}: {', '.join(topics)}.")
            self._activity.remove()
            if is_last:
                self._report("Activity rows", len(self._activity.rows), ACTIVITY)
                self._report_left(self._activity.unreadable, "since another version wrote them")
        with self._step("roster"):
            self._was_in_roster |= not self._issuer and remove_from_roster(self._config, self._user)
            if is_last and self._was_in_roster:
                self._report("Entries in the copy of the roster", 1, ROSTER)

    def _report_quarantine(self, backlog: Backlog, unreadable: int) -> None:
        if kept := sum(map(self._chosen.has, backlog.all_in_old_topic())):
            self._fall_short(
                f"Quarantine entries removed: {len(self._entries)}. The bytes of {kept} stay in "
                f"{backlog.old_topic}. Run `quarantine migrate`, and then delete that topic."
            )
        else:
            self._report("Quarantine entries", len(self._entries), QUARANTINE)
        self._report_left(unreadable, "since nobody can tell whose they are (see quarantine list)")

    def _report(self, what: str, count: int, shared: SharedTopic) -> None:
        """Say how much was erased from the topic, and by when it will have left Kafka's disks.

        The time is given even for a count of 0, since entries that were replayed or discarded
        earlier may still be on the disks.
        """
        admin, topic = Admin(self._config), shared.name(self._config)
        if topic not in admin.topics(topic):
            click.echo(f"{what}: none.")
        elif admin.is_mock:
            click.echo(f"{what} erased: {count}. The embedded broker forgets them when it stops.")
        elif (wait_s := seconds_until_gone(admin.settings(topic))) is None:
            text = f"{what} removed: {count}. Their bytes may stay in {topic} for ever."
            self._fall_short(f"{text} {COMPACTION_ADVICE}")
        else:
            click.echo(
                f"{what} erased: {count}. All that was removed will have left Kafka's disks by "
                f"{utc_text(time.time() + wait_s)}, if a gateway runs until then."
            )

    def _report_left(self, count: int, why: str) -> None:
        if count:
            self._fall_short(f"Left, {why}: {count}.")

    def _fall_short(self, text: str) -> None:
        click.echo(printable(text))
        self.is_complete = False
