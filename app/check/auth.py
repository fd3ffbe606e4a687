"""What `check` says about key sources, rules and a given token."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from app.auth import Forbidden, KeysUnavailable, Sender, TokenRejected, Verifier, permissions
from app.auth.rules import MatchedRules
from app.blocks.block_list import BlockList
from app.blocks.store import read_list
from app.check.finding import Fault, Finding, untrusted
from app.config import Settings
from app.config.console import matches
from app.errors import Refused
from app.pool import command_config, lazy_pool
from workers.messages import UNKNOWN, Blocks
from workers.topics.shared import SharedTopicError


def check_key_sources(verifier: Verifier) -> Iterator[Finding]:
    for source in verifier.refresh():
        if source.is_unused:
            text = f"{source.name}: {source.error}, so only the other sources' keys count"
            yield Fault.PORTAL_WITHOUT_KEYS.found("keys", text)
        elif source.error or not source.keys:
            radar = "auth.managementPortalUrl or auth.publicKeyUrls"
            setting = "its issuer or keysUrl under auth.providers" if source.issuer else radar
            text = f"{source.name}: {source.error or 'no answer'}"
            yield untrusted("keys", text) or Fault.KEYS_UNAVAILABLE.found("keys", text, setting)
        else:
            yield Finding("ok", "keys", f"{source.name}: keys: {source.keys}")


def check_rules(settings: Settings, all_topics: Collection[str]) -> Iterator[Finding]:
    """Report patterns that have no effect. These are warnings, as a topic may be created later."""
    auth, topics = settings.auth, sorted(filter(settings.is_public, all_topics))
    rules = [*auth.rules, *(rule for provider in auth.providers for rule in provider.rules)]
    findings = []
    if auth.accepts_radar and not auth.rules:
        text = "there are no auth.rules, so each participant may write to every topic"
        findings.append(Fault.NO_RULES.found("rules", text))
    patterns = [(rule.name, rule.topics) for rule in rules]
    patterns.append(("the section `topics`", tuple(pattern for pattern, _ in settings.topics)))
    for place, own in patterns:
        if unused := [pattern for pattern in own if not _matching(topics, [pattern])]:
            text = f"{place} matches no topic with {', '.join(unused)}"
            findings.append(Fault.UNMATCHED_PATTERN.found("rules", text))
    for at, each in enumerate(settings.console.expect):
        if not any(matches(name, each.topic, ignore_case=True) for name in topics):
            text = f"console.expect[{at}] matches no topic with {each.topic}"
            findings.append(Fault.UNMATCHED_PATTERN.found("rules", text))
    for rule in rules:
        covered = _matching(topics, rule.topics) if rule.key else []
        if plain := [name for name in covered if settings.topic(name).string_keys]:
            text = f"{rule.name} needs key fields, but the keys of {', '.join(plain)} are strings"
            findings.append(Fault.RULE_NEEDS_KEY.found("rules", text))
    if findings:
        yield from findings
    else:
        granted = _matching(topics, {pattern for rule in rules for pattern in rule.topics})
        yield Finding("ok", "rules", f"they grant {len(granted)} of the {len(topics)} topics")


def _matching(topics: list[str], patterns: Collection[str]) -> list[str]:
    return [name for name in topics if any(fnmatchcase(name, each) for each in patterns)]


def check_token(token: str, settings: Settings, verifier: Verifier) -> Iterator[Finding]:
    try:
        sender = verifier.verify(token)
    except TokenRejected as refusal:
        yield Fault.TOKEN_REFUSED.found("token", f"refused with 401: {refusal}")
        return
    except KeysUnavailable as outage:
        yield Fault.KEYS_UNAVAILABLE.found("token", f"not judged: {outage}", "its URL")
        return
    minutes = (sender.expires_at_epoch_s - time.time()) // 60
    yield Finding("ok", "token", f"accepted for another {minutes:.0f} min")
    if block := _block_on(sender, settings):
        yield Fault.TOKEN_BLOCKED.found("token", f"every post is refused with 403: {block}")
        return
    if sender.is_radar:
        if settings.auth.project_from_header:
            sender = sender.as_participant_of("<the RADAR-Project header>")
        try:
            permissions.require_write(sender.grants)
        except Forbidden as refusal:
            text = f"every post is refused with 403: {refusal}"
            yield Fault.TOKEN_WITHOUT_RIGHTS.found("token", text)
            return
        for grant in permissions.describe(sender.grants):
            yield Finding("ok", "token", f"may write {grant}")
    if matched := sender.rules or sender.reported_rules:
        yield from _matched_rules(sender, matched)


def _block_on(sender: Sender, settings: Settings) -> Refused | None:
    blocks = BlockList(lazy_pool(settings))
    # If the list cannot be read, an earlier finding has said so.
    with suppress(SharedTopicError):
        blocks.update(Blocks(UNKNOWN, read_list(command_config(settings)), None))
    try:
        blocks.check_token(sender)
    except Refused as refusal:
        return refusal
    return None


def _matched_rules(sender: Sender, matched: MatchedRules) -> Iterator[Finding]:
    for rule, key in matched:
        if key is None:
            needed = ", ".join(name for parts in rule.key.values() for name in parts[1::2])
            text = f"{rule.name} grants it nothing, as its key needs these claims as text: {needed}"
            yield Fault.TOKEN_LACKS_CLAIM.found("token", text)
            continue
        fields = " and ".join(f"{field} is {value!r}" for field, value in key.items())
        condition = f", if the key's {fields}" if key else ""
        text = f"{rule.name} lets it write to {', '.join(rule.topics)}{condition}"
        yield Finding("ok", "token", text)
    if matched.grants_anything:
        return
    claims = dict.fromkeys(name for rule in matched.rule_set.rules for name in rule.when)
    named = ", ".join(claims) or "none"
    if sender.rules:
        text = "every post is refused with 403: no rule grants it"
        yield Fault.TOKEN_WITHOUT_RULE.found("token", text, named)
    else:
        text = "no rule grants it, so it needs auth.reportOnly"
        yield Fault.TOKEN_NEEDS_REPORT_ONLY.found("token", text, named)
