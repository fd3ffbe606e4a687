"""The rules that say which tokens may write to which topics.

A slip in a rule could grant more than was meant. So nothing in one has a default, and an empty or
repeated entry is an error here, though elsewhere in the file it is not.
"""

import re
from collections.abc import Mapping
from typing import Annotated

from msgspec import field

from app.config.document import Section
from app.config.errors import ConfigError
from app.config.quota import Quota
from app.config.reader import Setting, SettingsStruct, read_values
from app.config.values import Value

MAX_RULES = 1000
#: Aliases can repeat a long list in every rule, so the entries of all rules have a limit too.
_MAX_ENTRIES = 20_000
_MAX_TEXT_CHARS = 1000
_CLAIM_NAME = re.compile(r"(?!\.)[^\s{}]{1,300}(?<![.:])")
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


class AccessRule(SettingsStruct, frozen=True):
    #: Its place in the file, such as `auth.rules[0] (line 12)`.
    name: str
    #: Each claim's name, with the value that the claim must be or hold.
    when: Mapping[str, str]
    #: Topic names, with `*` and `?` as wildcards.
    topics: Annotated[tuple[str, ...], Setting("topics", Value.topic_pattern)]
    #: Each field of the stored key with its template: fixed text alternating with claim names.
    key: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    quota: Quota | None = None


class RuleReader:
    """Reads all the lists of rules in one file."""

    def __init__(self) -> None:
        self._entries = 0

    def read(self, parent: Section) -> tuple[AccessRule, ...]:
        rules = []
        for section in parent.sections("rules", MAX_RULES):
            try:
                rule = _read_rule(section)
            except ConfigError as error:
                raise ConfigError(f"{error} (in the rule on line {section.line})") from None
            self._entries += len(rule.when) + len(rule.topics) + len(rule.key)
            if self._entries > _MAX_ENTRIES:
                limit = f"more than {_MAX_ENTRIES} claims, topics and key fields in all"
                raise ConfigError(f"{rule.name} gives the rules {limit}")
            rules.append(rule)
        return tuple(rules)


def _read_rule(section: Section) -> AccessRule:
    when, key = section.mapping("when", _CLAIM_NAME), section.mapping("key", _CLAIM_NAME)
    # The QUOTAS_* variables do not override a rule's own quota.
    limits = read_values(section.section("quotas"), Quota, environ={})
    stated = read_values(section, AccessRule, environ={})
    if when is None:
        raise ConfigError(f"{section.name}.when is missing; write `when: {{}}` for every token")
    if "topics" not in stated:
        raise ConfigError(f'{section.name}.topics is missing; write `topics: ["*"]` for all')
    if key == {}:
        raise ConfigError(f"{section.name}.key names no field")
    return AccessRule(
        name=f"{section.name} (line {section.line})",
        when={claim: _text(value) for claim, value in when.items()},
        key={name: _template(name, value) for name, value in (key or {}).items()},
        quota=Quota(**limits) if limits else None,
        **stated,
    )


def _text(value: Value) -> str:
    if len(value.text) > _MAX_TEXT_CHARS:
        raise value.error(f"is longer than {_MAX_TEXT_CHARS} characters")
    return value.word()


def _template(field_name: str, value: Value) -> tuple[str, ...]:
    if not field_name.isidentifier():
        raise value.error("must name a field at the top level of the key")
    parts = _PLACEHOLDER.split(_text(value))
    has_stray_brace = re.search(r"[{}]|\$$", "\n".join(parts[::2]), re.MULTILINE)
    if has_stray_brace or not all(map(_CLAIM_NAME.fullmatch, parts[1::2])):
        raise value.error('must be text in which each claim is written like "{sub}"')
    return tuple(parts)
