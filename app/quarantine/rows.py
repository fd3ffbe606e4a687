"""How the quarantine commands describe an entry."""

import base64
from datetime import UTC, datetime
from typing import Any

from app.codec.stats import ConversionStats
from app.quarantine.backlog import QuarantineEntry

_LAST_MS_OF_9999 = 253_402_300_799_999

Row = dict[str, Any]


def entry_row(quarantined: QuarantineEntry, *, with_content: bool = False) -> Row:
    row: Row = {
        "entry": f"{quarantined.stored.partition}:{quarantined.stored.offset}",
        "id": quarantined.id,
    }
    if entry := quarantined.entry:
        moment = datetime.fromtimestamp(min(max(0, entry.time_ms), _LAST_MS_OF_9999) // 1000, UTC)
        row |= {
            "time": f"{moment:%Y-%m-%dT%H:%M:%SZ}",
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
