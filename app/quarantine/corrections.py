"""The file that `export` writes, and that `replay --corrected` reads back after it was edited."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import BinaryIO

from msgspec import Raw, Struct
from msgspec.structs import replace

from app.codec.json.envelope import decode_request
from app.codec.json.repairs import unmarked
from app.codec.json.splitter import Splitter
from app.errors import CheckFailed
from app.quarantine.backlog import QuarantineEntry
from app.quarantine.format import Quarantined
from app.quarantine.rows import entry_row
from app.terminal import CommandFailed, printable

_MAX_LINE_BYTES = 64 * 1024 * 1024
_PIECE_BYTES = 256 * 1024
_NOT_UTF8 = "It is not UTF-8. Save the file as UTF-8, and not as UTF-16 (Unicode) or ANSI"
#: The codec's messages are written for HTTP requests. These replacements make them fit a file.
_REWORDED = {
    "The body is not a produce request": "It is not an exported entry",
    "The body": "It",
    "A stream is": "The file must hold only",
    "The stream ends inside a record": "It lacks a closing brace or quote",
}


class BadCorrection(CommandFailed):
    pass


class Correction(Struct, frozen=True):
    id: str
    #: JSON, which takes the place of `binary` if both are there.
    value: Raw = Raw()
    binary: bytes | None = None
    sent_schema: int | str | None = None
    topic: str | None = None
    project: str | None = None
    user: str | None = None
    source: str | None = None

    def applied_to(self, quarantined: QuarantineEntry, entry: Quarantined) -> Quarantined:
        """The key and the topic were authorized when the record was sent, so they cannot change."""
        owner = quarantined.owner
        stored = entry.topic, owner.project, owner.user, owner.source
        written = self.topic, self.project, self.user, self.source
        if any(new not in (None, old) for new, old in zip(written, stored, strict=True)):
            raise BadCorrection("Only value, binary and sent_schema can be corrected")
        text = unmarked(bytes(self.value)).decode() or None
        schema = entry.sent_schema if self.sent_schema is None else self.sent_schema
        return replace(entry, json=text, binary=None if text else self.binary, sent_schema=schema)


def is_changed(held: Quarantined, corrected: Quarantined) -> bool:
    """Other spacing or escapes in the JSON, as an editor leaves them, are no change."""
    if (held.binary, held.sent_schema) != (corrected.binary, corrected.sent_schema):
        return True
    return held.json != corrected.json and _content(held.json) != _content(corrected.json)


def _content(text: str | None) -> str | None:
    with suppress(ValueError, ArithmeticError, RecursionError):
        return repr(json.loads(text or "", parse_float=Decimal, object_pairs_hook=tuple))
    return text


def export_line(quarantined: QuarantineEntry) -> str:
    """One JSON object, with the value's own text as its member `value`, so no digit changes."""
    row = entry_row(quarantined, with_content=True)
    if not (text := row.pop("json", None)):
        return json.dumps(row)
    # JSON has these characters only between its tokens.
    one_line = re.sub(r"[\t\r\n]+", " ", text).strip()
    return f'{json.dumps(row)[:-1]}, "value": {printable(one_line)}}}'


def read_corrections(file: BinaryIO) -> dict[str, Correction]:
    """The objects may be spread over several lines. Raises BadCorrection."""
    corrections: dict[str, Correction] = {}
    splitter, line, object_line = Splitter(_MAX_LINE_BYTES), 1, 1
    try:
        while piece := file.readline(_PIECE_BYTES):
            if not splitter.held_bytes:
                object_line = line
            # UTF-16 has a NUL beside each ASCII character, and JSON in UTF-8 has none.
            if b"\0" in piece:
                raise BadCorrection(_NOT_UTF8)
            for text in splitter.feed(piece):
                correction = _correction(text)
                if corrections.setdefault(correction.id, correction) is not correction:
                    raise BadCorrection("Its id is in the file twice")
                object_line = line
            line += piece.endswith(b"\n")
        splitter.finish()
    except (CheckFailed, BadCorrection, UnicodeDecodeError) as error:
        cause = _NOT_UTF8 if isinstance(error, UnicodeDecodeError) else str(error)
        for of_request, of_file in _REWORDED.items():
            cause = cause.replace(of_request, of_file)
        place = f"Object {len(corrections) + 1} of {file.name}, on line {object_line}"
        raise BadCorrection(f"{place}: {cause}") from None
    return corrections


def _correction(text: bytes) -> Correction:
    correction = decode_request(text, Correction)
    unmarked(bytes(correction.value)).decode()
    if not len(correction.value) and correction.binary is None:
        raise BadCorrection("It has neither value nor binary")
    return correction
