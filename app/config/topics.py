"""The `topics` section: settings for the topics whose names match a pattern."""

from collections.abc import Mapping

from app.config.document import Section
from app.config.values import Value


def read_topics(sections: list[tuple[str, Section]]) -> tuple[tuple[str, Mapping[str, bool]], ...]:
    return tuple((pattern, _read_topic(section)) for pattern, section in sections)


def _read_topic(section: Section) -> Mapping[str, bool]:
    values = {
        "drop_unknown": section.get("unknownMembers", lambda v: _is(v, "drop", "refuse"), None),
        "string_keys": section.get("key", lambda v: _is(v, "string", "avro"), None),
        "tombstones": section.get("tombstones", Value.boolean, None),
    }
    section.close()
    return {name: value for name, value in values.items() if value is not None}


def _is(value: Value, wanted: str, default: str) -> bool:
    if value.word().lower() not in (wanted, default):
        raise value.error(f"must be {default} or {wanted}")
    return value.word().lower() == wanted
