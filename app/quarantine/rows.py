"""How the quarantine commands describe entries, one by one and in sum."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from app.codec.stats import ConversionStats
from app.quarantine.backlog import QuarantineEntry
from app.terminal import utc_text

Row = dict[str, Any]


def entry_row(quarantined: QuarantineEntry, *, with_content: bool = False) -> Row:
    row: Row = {
        "entry": f"{quarantined.stored.partition}:{quarantined.stored.offset}",
        "id": quarantined.id,
    }
    if entry := quarantined.entry:
        row |= {
            "time": utc_text(entry.time_ms // 1000),
            "topic": entry.topic,
            "project": quarantined.owner.project,
            "user": quarantined.owner.user,
            "source": quarantined.owner.source,
            "partition": entry.partition,
            "request_id": entry.request_id,
            "index": entry.index,
            "path": entry.path,
            "reason": entry.reason,
        }
        if with_content:
            binary = None if entry.binary is None else base64.b64encode(entry.binary).decode()
            row |= {"sent_schema": entry.sent_schema, "json": entry.json, "binary": binary}
    row["defect"] = quarantined.defect
    return {name: value for name, value in row.items() if value is not None}


def result_row(
    quarantined: QuarantineEntry, why_left: str | None, stats: ConversionStats, *, dry_run: bool
) -> Row:
    row = entry_row(quarantined)
    if why_left is not None:
        return row | {"outcome": "left", "why": why_left}
    return row | {
        "outcome": "ready" if dry_run else "replayed",
        "ignored": stats.ignored_paths,
        "ignored_count": stats.ignored,
        "defaulted_count": stats.defaulted,
    }


def as_text(row: Row) -> str:
    words = [row[name] for name in ("entry", "id", "time", "topic") if name in row]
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


def without_positions(text: str) -> str:
    """Take the indexes out of a path or a message, so that faults of one cause read the same."""
    return re.sub(r"\[\d+\]", "[]", text).removeprefix("records[].")


@dataclass(slots=True)
class _Cause:
    """The entries of one topic that have their first fault in the same field."""

    #: What the first of them was expected to hold.
    example: str
    first_ms: int
    last_ms: int = 0
    count: int = 0
    users: set[str | None] = field(default_factory=set)


def summary(entries: Iterable[QuarantineEntry]) -> list[str]:
    """Return one line for each topic and field, with the most entries first."""
    causes: dict[tuple[str, str], _Cause] = {}
    for held in entries:
        if entry := held.entry:
            name = entry.topic, without_positions(entry.path)
            if (cause := causes.get(name)) is None:
                example = entry.reason.removeprefix(f"{entry.path}: ")
                cause = causes[name] = _Cause(example, entry.time_ms)
            cause.count += 1
            cause.last_ms = max(cause.last_ms, entry.time_ms)
            cause.users.add(held.owner.user)
    return [
        f"{topic}  {path}  entries: {cause.count}  users: {len(cause.users - {None})}  "
        f"{utc_text(cause.first_ms // 1000)} to {utc_text(cause.last_ms // 1000)}  {cause.example}"
        for (topic, path), cause in sorted(causes.items(), key=lambda item: -item[1].count)
    ]
