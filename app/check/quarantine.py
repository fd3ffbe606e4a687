"""What `check` says about quarantine."""

from collections.abc import Iterator

from app.check.finding import Finding
from app.config import QuarantineSettings
from workers.messages import Cluster
from workers.topics.admin import Admin
from workers.topics.compaction import COMPACTION_ADVICE, seconds_until_gone
from workers.topics.quarantine import examine_quarantine
from workers.topics.shared import QUARANTINE, SharedTopicError

_PART = "quarantine"


def check_quarantine(
    settings: QuarantineSettings, admin: Admin, cluster: Cluster
) -> Iterator[Finding]:
    """Raises SharedTopicError if Kafka does not answer."""
    name = QUARANTINE.name(admin.config)
    exists = name in cluster.topics
    if settings.enabled is False:
        yield Finding("ok", _PART, "it is off, so a batch with an invalid record gets 422")
    elif obstacle := examine_quarantine(admin).obstacle if exists else _cannot_create(admin):
        status = 503 if settings.enabled else 422
        text = f"a batch with an invalid record gets {status}, and its phone sends nothing more"
        yield Finding("problem" if settings.enabled else "warning", _PART, text, obstacle)
    elif exists and not admin.is_mock and seconds_until_gone(admin.settings(name)) is None:
        text = f"Kafka may keep the erased entries of {name} on its disks for ever"
        # If 0.2 used this name, its entries share their keys, and compaction would drop some.
        anew = "Replay or discard its entries, and delete it. A gateway then creates it anew."
        yield Finding("problem", _PART, text, anew if settings.topic == name else COMPACTION_ADVICE)
    else:
        whose = "every sender's" if settings.enabled else "participants'"
        later = "" if exists else ", which a gateway will create"
        yield Finding("ok", _PART, f"{whose} invalid records are held in {name}{later}")
    if settings.old_topic in cluster.topics and settings.old_topic != name:
        text = f"{settings.old_topic} is from an earlier version, and nothing in it can be erased"
        fix = "Run `sluicegate quarantine migrate`, which says when you can delete it."
        yield Finding("warning", _PART, text, fix)


def _cannot_create(admin: Admin) -> str | None:
    try:
        admin.create(QUARANTINE, dry_run=True)
    except SharedTopicError as error:
        return error.with_advice
    return None
