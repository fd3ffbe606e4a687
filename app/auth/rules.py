"""Matches a token's claims against the operator's rules.

A token is matched once, when it is verified, and the rules that cover a topic are found once for
each topic. A request only compares the two results.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from app.auth.claims import Claims
from app.auth.errors import Forbidden
from app.config import AccessRule, Quota

#: The text that each field of a key must have. It is empty if any key will do.
KeyValues = Mapping[str, str]

#: Only these are split at spaces. Otherwise the name "not admin" would match "admin".
_SCOPE_CLAIMS = ("scope", "scp")
_ANY_KEY: KeyValues = {}
_MAX_TOPIC_CHARS = 249
_CACHE_ENTRIES = 1024


class RuleSet:
    """The rules for one issuer's tokens. Each is known by its position in the list."""

    def __init__(self, rules: Sequence[AccessRule]) -> None:
        self.rules = rules
        self._patterns = {pattern for rule in rules for pattern in rule.topics}
        self.covering = lru_cache(_CACHE_ENTRIES)(self._covering)

    def match(self, claims: Claims) -> "MatchedRules":
        values_of = cache(lambda name: _claim_values(claims, name))
        matched = {}
        for position, rule in enumerate(self.rules):
            for name, wanted in rule.when.items():
                if wanted not in values_of(name):
                    break
            else:
                matched[position] = _key_values(rule, claims) if rule.key else _ANY_KEY
        return MatchedRules(self, matched)

    def _covering(self, topic: str) -> set[int]:
        """Return the rules that have a pattern for this topic."""
        fitting = {pattern for pattern in self._patterns if fnmatchcase(topic, pattern)}
        return {at for at, rule in enumerate(self.rules) if not fitting.isdisjoint(rule.topics)}


@dataclass(frozen=True, slots=True, eq=False)
class MatchedRules:
    """The rules whose `when` one token meets."""

    rule_set: RuleSet
    #: None for a rule that grants nothing, because the token lacks a claim that its `key` needs.
    keys: Mapping[int, KeyValues | None]

    def __iter__(self) -> Iterator[tuple[AccessRule, KeyValues | None]]:
        return ((self.rule_set.rules[position], key) for position, key in self.keys.items())

    @property
    def grants_anything(self) -> bool:
        return any(key is not None for key in self.keys.values())

    def allows(self, topic: str) -> bool:
        return bool(self._granting(topic))

    def require_topic(self, topic: str) -> None:
        if not self._granting(topic):
            raise Forbidden("No rule lets this token write to this topic")

    def require_key(self, topic: str, fields: Mapping[str, object] | None) -> None:
        """Raise `Forbidden` unless one rule allows the key. `fields` is None but for a record."""
        granting = self._granting(topic)
        for _, wanted in granting:
            if not wanted or (fields and wanted.items() <= fields.items()):
                return
        self.require_topic(topic)
        names = " and ".join(granting[0][1])
        raise Forbidden(f"The key's {names} must match the token, by the rule for this topic")

    def quota(self, topic: str) -> Quota | None:
        for rule, _ in self._granting(topic):
            if rule.quota:
                return rule.quota
        return None

    def _granting(self, topic: str) -> Sequence[tuple[AccessRule, KeyValues]]:
        # The name comes from the client, and one that no topic can have must not fill the caches.
        return _granting(self, topic) if len(topic) <= _MAX_TOPIC_CHARS else ()


@lru_cache(_CACHE_ENTRIES)
def _granting(matched: MatchedRules, topic: str) -> Sequence[tuple[AccessRule, KeyValues]]:
    """Return the rules that let a token write to a topic. Each request asks several times."""
    rule_set, keys = matched.rule_set, matched.keys
    both = sorted(keys.keys() & rule_set.covering(topic))
    return [(rule_set.rules[at], key) for at in both if (key := keys[at]) is not None]


def find_claim(claims: object, name: str) -> object:
    """Follow a dotted name into nested claims, and return None if there is no such claim.

    A claim's own name may hold dots, as `https://example.org/roles` does, so at each level the
    longest name that exists is taken.
    """
    if not isinstance(claims, Mapping):
        return None
    if name in claims:
        return claims[name]
    end = len(name)
    while (end := name.rfind(".", 0, end)) > 0:
        if name[:end] in claims:
            return find_claim(claims[name[:end]], name[end + 1 :])
    return None


def _claim_values(claims: Claims, name: str) -> set[str]:
    """Return every text with which a rule's `when` matches this claim."""
    claim = find_claim(claims, name)
    if isinstance(claim, str) and name.rpartition(".")[2] in _SCOPE_CLAIMS:
        return {claim, *claim.split(" ")}
    values = set()
    for item in claim if isinstance(claim, list) else [claim]:
        if isinstance(item, bool):
            # YAML has three spellings of each boolean.
            values |= {str(item), str(item).lower(), str(item).upper()}
        elif isinstance(item, str | int):
            values.add(str(item))
    return values


def _key_values(rule: AccessRule, claims: Claims) -> KeyValues | None:
    values = {}
    for field, template in rule.key.items():
        parts = list(template)
        for position in range(1, len(parts), 2):
            claim = find_claim(claims, parts[position])
            if not isinstance(claim, str) or not claim:
                return None
            parts[position] = claim
        values[field] = "".join(parts)
    return values
