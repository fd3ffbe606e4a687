"""What `check` says about key sources, rules and a given token."""

import time
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from app.auth import Forbidden, KeysUnavailable, Sender, TokenRejected, Verifier, permissions
from app.auth.rules import MatchedRules
from app.check.finding import Finding
from app.config import AuthSettings, Settings

_GRANT_IT = "Grant it where the token is issued, then get a new token."


def check_key_sources(verifier: Verifier) -> Iterator[Finding]:
    for source in verifier.refresh():
        if source.is_unused:
            text = f"{source.name}: {source.error}, so only the other sources' keys count"
            fix = "If the portal issues no tokens, remove auth.managementPortalUrl."
            yield Finding("warning", "keys", text, fix)
        elif source.error or not source.keys:
            radar = "auth.managementPortalUrl or auth.publicKeyUrls"
            setting = "its issuer or keysUrl under auth.providers" if source.issuer else radar
            fix = f"Start that server, or correct {setting}."
            yield Finding("problem", "keys", f"{source.name}: {source.error or 'no answer'}", fix)
        else:
            yield Finding("ok", "keys", f"{source.name}: keys: {source.keys}")


def check_rules(settings: Settings, all_topics: Collection[str]) -> Iterator[Finding]:
    """Report rules that grant nothing. These are warnings, as a topic may be created later."""
    topics = sorted(name for name in all_topics if settings.is_public(name))
    rules = [*settings.auth.rules, *(r for each in settings.auth.providers for r in each.rules)]
    findings = []
    for rule in rules:
        matches = {p: [name for name in topics if fnmatchcase(name, p)] for p in rule.topics}
        if unused := [pattern for pattern, names in matches.items() if not names]:
            text = f"{rule.name} matches no topic with {', '.join(unused)}"
            findings.append(Finding("warning", "rules", text, "Correct it, or create the topic."))
        covered = dict.fromkeys(name for names in matches.values() for name in names)
        if rule.key and (plain := [name for name in covered if settings.topic(name).string_keys]):
            text = f"{rule.name} needs key fields, but the keys of {', '.join(plain)} are strings"
            fix = "It allows nothing there. Give those topics a rule without `key`."
            findings.append(Finding("warning", "rules", text, fix))
    if rules and not findings:
        yield Finding("ok", "rules", f"each of the {len(rules)} matches a topic")
    yield from findings


def check_token(token: str, settings: AuthSettings, verifier: Verifier) -> Iterator[Finding]:
    try:
        sender = verifier.verify(token)
    except TokenRejected as refusal:
        fix = "Get a new access token, or correct the auth section if this one should pass."
        yield Finding("problem", "token", f"refused with 401: {refusal}", fix)
        return
    except KeysUnavailable as outage:
        yield Finding("problem", "token", f"not judged: {outage}", "Repair the key sources first.")
        return
    minutes = (sender.expires_at_epoch_s - time.time()) // 60
    yield Finding("ok", "token", f"accepted for another {minutes:.0f} min")
    if sender.is_radar:
        if settings.project_from_header:
            sender = sender.as_participant_of("<the RADAR-Project header>")
        try:
            permissions.require_write(sender.grants)
        except Forbidden as refusal:
            text = f"every post is refused with 403: {refusal}"
            yield Finding("problem", "token", text, _GRANT_IT)
            return
        for grant in permissions.describe(sender.grants):
            yield Finding("ok", "token", f"may write {grant}")
    if matched := sender.rules or sender.reported_rules:
        yield from _matched_rules(sender, matched)


def _matched_rules(sender: Sender, matched: MatchedRules) -> Iterator[Finding]:
    for rule, key in matched:
        if key is None:
            needed = ", ".join(name for parts in rule.key.values() for name in parts[1::2])
            text = f"{rule.name} grants it nothing, as its key needs these claims as text: {needed}"
            yield Finding("warning", "token", text, _GRANT_IT)
            continue
        fields = " and ".join(f"{field} is {value!r}" for field, value in key.items())
        condition = f", if the key's {fields}" if key else ""
        text = f"{rule.name} lets it write to {', '.join(rule.topics)}{condition}"
        yield Finding("ok", "token", text)
    if matched.grants_anything:
        return
    claims = dict.fromkeys(name for rule in matched.rule_set.rules for name in rule.when)
    fix = f"Add a rule, or compare these claims with the rules: {', '.join(claims) or 'none'}."
    if sender.rules:
        yield Finding("problem", "token", "every post is refused with 403: no rule grants it", fix)
    else:
        yield Finding("warning", "token", "no rule grants it, so it needs auth.reportOnly", fix)
