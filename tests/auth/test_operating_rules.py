"""Rules as their operator meets them: `check`, the log, the metric and SIGHUP."""

import signal
import time

import requests
import yaml

from app.auth import Verifier
from app.check.auth import check_key_sources, check_rules, check_token
from app.demo.issuer import Issuer
from tests.support.daemon import unused_port
from tests.support.gateway import Gateway, wait_for
from tests.support.site import pulse

PHONES = {"when": {"authorities": "ROLE_PARTICIPANT"}, "topics": ["android_*", "survey"]}
DEVICES = {"when": {}, "topics": ["telemetry"], "key": {"deviceId": "d-{serial}"}}


def lines(findings):
    return [f"{finding.level}: {finding.text}" for finding in findings]


def token_lines(settings, token):
    """The first finding says how long the token is valid."""
    return lines(check_token(token, settings, Verifier(settings.auth)))[1:]


def test_check_names_the_rule_that_lets_a_token_write(site, settings_with):
    settings = settings_with(auth={"rules": [PHONES, DEVICES]})
    first, second = (rule.name for rule in settings.auth.rules)

    assert token_lines(settings, site.issuer.token(serial="7")) == [
        "ok: may write project 'radar': user 'u-1', sources 's-1', 's-2'",
        f"ok: {first} lets it write to android_*, survey",
        f"ok: {second} lets it write to telemetry, if the key's deviceId is 'd-7'",
    ]
    assert token_lines(settings, site.issuer.token(authorities=None))[1:] == [
        f"warning: {second} grants it nothing, as its key needs these claims as text: serial",
        "problem: every post is refused with 403: no rule grants it",
    ]


def test_check_judges_a_providers_token_by_its_rules_alone(settings_with):
    with Issuer() as shop:
        provider = {"issuer": shop.url, "audience": "api", "rules": [PHONES]}
        settings = settings_with(auth={"providers": [provider]})
        claims = {"iss": shop.url, "aud": "api", "exp": time.time() + 60, "scope": "a"}

        assert token_lines(settings, shop.sign(claims)) == [
            "problem: every post is refused with 403: no rule grants it"
        ]


def test_check_names_rules_that_can_grant_nothing(settings_with):
    settings = settings_with(
        auth={"rules": [PHONES, DEVICES]},
        topics={"telemetry": {"key": "string"}},
        quarantine={"topic": "survey"},
    )
    first, second = (rule.name for rule in settings.auth.rules)

    assert lines(check_rules(settings, ["android_steps", "survey", "telemetry"])) == [
        f"warning: {first} matches no topic with survey",
        f"warning: {second} needs key fields, but the keys of telemetry are strings",
    ]


def test_check_only_warns_of_a_portal_without_keys(site, settings_with):
    urls = {
        "managementPortalUrl": f"{site.issuer.url}/portal",
        "publicKeyUrls": f"{site.issuer.url}/.well-known/jwks.json",
    }
    findings = check_key_sources(Verifier(settings_with(auth=urls).auth))

    assert [finding.level for finding in findings] == ["warning", "ok"]


def test_rules_are_tried_then_enforced_by_sighup(site, topic, tmp_path):
    address = f"127.0.0.1:{unused_port()}"
    auth = {"reportOnly": True, "rules": [PHONES]}
    content = site.gateway_file(server={"metricsAddress": address}, auth=auth)
    headers = site.headers()

    def post():
        url = f"{gateway.url}/topics/{topic.name}"
        return requests.post(url, json=topic.batch(pulse()), headers=headers).status_code

    def reload(**changes):
        content["auth"] |= changes
        gateway.config.write_text(yaml.safe_dump(content))
        gateway.master.send_signal(signal.SIGHUP)

    with Gateway(tmp_path, content, env={"WEB_CONCURRENCY": "1"}) as gateway:
        assert [post(), post()] == [200, 200]
        counted = f'sluicegate_would_refuse_total{{topic="{topic.name}"}} 2.0'
        wait_for(lambda: counted in requests.get(f"http://{address}/metrics").text, "the count")
        wait_for(lambda: "auth.rules would refuse" in gateway.log.read_text(), "the warning")

        reload(reportOnly=False)
        wait_for(lambda: post() == 403, "the rules to be enforced")

        reload(rules=[{"topics": ["*"]}])
        wait_for(lambda: "auth.rules[0].when is missing" in gateway.log.read_text(), "the error")
        assert post() == 403

        reload(rules=[PHONES | {"topics": [topic.name]}])
        wait_for(lambda: post() == 200, "the new rule")
