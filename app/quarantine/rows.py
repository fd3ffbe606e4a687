"""What the quarantine commands open, and how they describe an entry."""

import base64
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any

from app.config import ConfigError, Settings
from app.ingest.backlog import Backlog, Held
from app.ingest.catalog import Catalog
from app.ingest.replay import Interrupted, Outcome, Replay
from app.ops.pool import command_config, own_pool
from app.publish.errors import RegistryUnavailable, Unavailable
from app.registry.client import RegistryClient
from workers.messages import PoolError
from workers.pool import PoolStartError
from workers.reader import ReadError, TopicReader

#: The failures that end a command. Each one's text is a line for the operator.
FAILURES = (
    ConfigError,
    Interrupted,
    PoolError,
    PoolStartError,
    ReadError,
    RegistryUnavailable,
    Unavailable,
)
_LAST_MS_OF_9999 = 253_402_300_799_999

Row = dict[str, Any]


@contextmanager
def open_backlog(
    settings: Settings, topic: str | None, user: str | None
) -> Iterator[Iterator[Held]]:
    with closing(TopicReader(command_config(settings), _topic(settings))) as reader:
        backlog = Backlog(reader, RegistryClient(settings.registry))
        yield (held for held in backlog if held.may_match(topic, user))


@contextmanager
def open_replay(settings: Settings, *, drop_ignored: bool) -> Iterator[Replay]:
    with own_pool(command_config(settings)) as pool:
        yield Replay(Catalog(settings.registry), pool, _topic(settings), drop_ignored=drop_ignored)


def _topic(settings: Settings) -> str:
    if settings.quarantine_topic is None:
        raise ConfigError("quarantine.topic is not set, so nothing is quarantined")
    return settings.quarantine_topic


def entry_row(held: Held, *, with_content: bool = False) -> Row:
    row: Row = {"entry": f"{held.stored.partition}:{held.stored.offset}"}
    if entry := held.entry:
        moment = datetime.fromtimestamp(min(max(0, entry.time_ms), _LAST_MS_OF_9999) // 1000, UTC)
        row |= {
            "time": f"{moment:%Y-%m-%dT%H:%M:%SZ}",
            "topic": entry.topic,
            "project": held.owner.get("projectId"),
            "user": held.owner.get("userId"),
            "source": held.owner.get("sourceId"),
            "partition": entry.partition,
            "request_id": entry.request_id,
            "index": entry.index,
            "path": entry.path,
            "reason": entry.reason,
        }
        if with_content:
            binary = None if entry.binary is None else base64.b64encode(entry.binary).decode()
            row |= {"sent_schema": entry.sent_schema, "json": entry.json, "binary": binary}
    row["defect"] = held.defect
    return {name: value for name, value in row.items() if value is not None}


def outcome_row(outcome: Outcome, *, dry_run: bool) -> Row:
    row = entry_row(outcome.held)
    if outcome.run is None:
        return row | {"outcome": "left", "why": outcome.why_left}
    notes = outcome.notes
    return row | {
        "outcome": "ready" if dry_run else "replayed",
        "ignored": notes.ignored_paths,
        "ignored_count": notes.ignored,
        "defaulted_count": notes.defaulted,
    }


def as_text(row: Row) -> str:
    words = [row[name] for name in ("entry", "time", "topic") if name in row]
    words += [f"{name}={row[name]!r}" for name in ("project", "user", "source") if name in row]
    if "outcome" in row:
        words.append(f"left: {row['why']}" if "why" in row else row["outcome"])
        if row.get("ignored"):
            words.append(f"dropping {row['ignored_count']}: {', '.join(row['ignored'])}")
        if row.get("defaulted_count"):
            words.append(f"values from defaults: {row['defaulted_count']}")
    else:
        words += [row[name] for name in ("reason", "defect") if name in row]
        words += [f"{name}: {row[name]}" for name in ("json", "binary") if name in row]
    return "  ".join(words)
