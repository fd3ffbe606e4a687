"""Each test plants faults, follows the advice of `check`, and sees the findings go.

These need no real Kafka. test_advice_kafka.py and test_advice_console.py have the rest.
"""

import json
import os
import re
import ssl
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.serialization import Encoding

from app.check.finding import Fault
from app.cli import main
from app.demo import service
from app.demo.broker import Broker
from tests.ops.advice import EVERYBODY, Check
from tests.ops.test_check_schemas import FIRST, GROWN, ConfluentRegistry
from tests.proxy.caller import record_schema
from tests.support.daemon import unused_port
from tests.support.gateway import ROOT, Gateway, wait_for
from tests.support.kafka_security import _issue
from tests.support.services import Issuer, Registry
from tests.support.site import HEART_RATE, OBSERVATION_KEY, Site


@pytest.fixture
def site():
    with Broker() as broker, ConfluentRegistry() as registry, Issuer() as issuer:
        yield Site(broker, registry, issuer)


@pytest.fixture
def check(site, topic, tmp_path):
    return Check(site, tmp_path)


def test_every_fault_has_a_test_that_mends_it_and_its_level_in_the_manual():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_advice*.py"))
    mended = re.findall(r'"(\w+)"', "".join(re.findall(r"\.mending\(([^)]*)\)", tests)))
    page = (ROOT / "docs/reference/commands.md").read_text()
    lists = re.findall(r"are\s(problem|warning)s,[^:]*:\n\n([^.]*)", page)
    rows = [(code, level) for level, codes in lists for code in re.findall(r"`(\w+)`", codes)]

    assert set(mended) == {fault.name.lower() for fault in Fault}
    assert dict(rows) == {fault.name.lower(): fault.level for fault in Fault}


def test_once_a_gateway_has_started_nothing_is_found(check, tmp_path):
    with check.mending("shared_topic_missing"), Gateway(tmp_path, check.content):
        wait_for(lambda: not check.faults(), "the topics", 60)


def test_settings(check):
    check.set(server={"maxRequests": 5, "threads": "many"})

    with check.mending("invalid_setting") as found:
        assert found["text"].startswith("server.threads")
        check.set(server={"threads": 64})
    with check.mending("doubtful_setting") as found:
        assert found["text"].startswith("server.maxRequests is ignored")
        check.set(server={"maxRequests": None})


def test_services_that_are_down(check, site):
    nowhere = f"127.0.0.1:{unused_port()}"
    check.set(kafka={"producer": {"bootstrap.servers": nowhere}})
    check.set(kafka={"admin": {"default.api.timeout.ms": 1000}})
    site.registry.stop()
    site.issuer.stop()

    with check.mending("kafka_unavailable", "registry_unavailable", "keys_unavailable"):
        check.set(kafka={"producer": {"bootstrap.servers": site.broker.bootstrap}})
        site.registry.start()
        site.issuer.start()


def over_tls(kind, pem_file):
    class Secured(kind):
        @property
        def url(self):
            return super().url.replace("http:", "https:")

        def _create_server(self):
            tls, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), super()._create_server()
            tls.load_cert_chain(pem_file)
            server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
            server.handle_error = lambda *_: None
            return server

    return Secured()


def test_a_private_authority(check, tmp_path):
    authority, own, trusted = _issue("authority", None), tmp_path / "own.pem", tmp_path / "ca.pem"
    own.write_bytes(_issue("server", authority).pem())
    trusted.write_bytes(authority.certificate.public_bytes(Encoding.PEM))
    with over_tls(Issuer, own) as provider, over_tls(Registry, own) as registry:
        check.set(kafka={"serialization": {"schema.registry.url": registry.url}})
        check.set(auth={"providers": [{"issuer": provider.url, "audience": "a", **EVERYBODY}]})

        with check.mending("untrusted_server") as found:
            named = re.findall(r"Set (\S+) to a PEM file", found["fix"])
            assert named == ["kafka.serialization.ssl.ca.location", "REQUESTS_CA_BUNDLE"]
            check.set(kafka={"serialization": {"ssl.ca.location": str(trusted)}})
            check.environment["REQUESTS_CA_BUNDLE"] = str(trusted)


def test_clocks(check, monkeypatch):
    def set_registrys_clock(ahead_s):
        def now(*_):
            return formatdate(time.time() + ahead_s, usegmt=True)

        monkeypatch.setattr(service._QuietHandler, "date_time_string", now)

    set_registrys_clock(7200)
    with check.mending("clock_far_off"):
        set_registrys_clock(600)
    with check.mending("clock_off"):
        set_registrys_clock(0)


def test_a_portal_without_keys(check, site):
    keys = f"{site.issuer.url}/.well-known/jwks.json"
    check.set(auth={"managementPortalUrl": f"{site.issuer.url}/portal", "publicKeyUrls": keys})

    with check.mending("portal_without_keys"):
        check.set(auth={"managementPortalUrl": None})


def test_no_rules_are_mended_by_the_example_in_the_advice(check, topic):
    check.set(auth={"rules": None})

    with check.mending("no_rules") as found:
        example = re.search(r"such as (.*\]),", found["fix"])[1].replace("NAME", topic.name)
        check.environment["GATEWAY_SETTINGS"] = f"auth: {{rules: {example}}}"


def test_patterns_that_were_meant_as_regular_expressions(check, topic):
    def use(pattern):
        check.content["topics"] = {pattern: {"unknownMembers": "drop"}}
        check.set(auth={"rules": [{"when": {}, "topics": [pattern]}]})
        check.set(console={"expect": [{"topic": pattern.upper(), "within": "2d"}]})

    use("top.*")
    with check.mending("unmatched_pattern") as found:
        assert [
            line.partition(" matches no topic with ")[::2] for line in found["text"].split("\n")
        ] == [
            ("auth.rules[0] (line 4)", "top.*"),
            ("the section `topics`", "top.*"),
            ("console.expect[0]", "TOP.*"),
        ]
        use("top*")


def test_a_key_rule_for_string_keys(check, topic):
    rule = {"when": {}, "topics": [topic.name]}
    check.set(topics={topic.name: {"key": "string"}}, auth={"rules": [rule | {"key": {"a": "b"}}]})

    with check.mending("rule_needs_key"):
        check.set(auth={"rules": [rule]})


def test_topics_and_schemas_that_are_missing(site, tmp_path):
    check = Check(site, tmp_path)
    site.broker.create_topic("bare")
    site.registry.register("absent-value", HEART_RATE)
    site.registry.register("absent-key", record_schema(deviceId="string"))

    with check.mending("no_topics", "missing_topic", "missing_schema") as (_, absent, bare):
        assert absent["text"].endswith(": absent") and bare["text"].endswith(": bare")
        site.broker.create_topic("absent")
        site.registry.register("bare-value", HEART_RATE)
        site.registry.register("bare-key", OBSERVATION_KEY)
    with check.mending("key_without_user") as found:
        assert found["text"].endswith("403: absent")
        site.registry.register("absent-key", OBSERVATION_KEY)


def test_versions_that_are_refused(check, site):
    broken, retired = site.topic(FIRST), site.topic(FIRST)
    site.registry.members[f"{broken.name}-value"] = {"schema": '{"type": "record"}'}
    site.registry.register(f"{retired.name}-value", GROWN)
    site.registry.deleted.add((f"{retired.name}-value", 1))

    with check.mending("refused_version", "retired_version"):
        # The stand-in then has what a permanent deletion and a new registration would leave.
        site.registry.members.clear()
        site.registry.deleted.clear()


def test_a_schema_file_of_an_unknown_subject(check, topic, tmp_path):
    (tmp_path / "next.avsc").write_text(json.dumps(HEART_RATE | {"name": "Renamed"}))
    check.options = ["--schema", tmp_path / "next.avsc"]

    with check.mending("unknown_subject"):
        check.options += ["--subject", topic.name]


def test_tokens(check, site):
    def give(**claims):
        check.input = {"input": site.issuer.token(**claims)}

    def block(*words):
        result = CliRunner().invoke(main, ["block", *words, str(check.config), "--user", "u-1"])
        assert result.exit_code == 0

    reading, writing = os.pipe()
    with open(reading) as silent, open(writing, "w"):
        check.input = {"stdin": silent}
        with check.mending("token_not_read"):
            give(exp=1)
    with check.mending("token_refused"):
        give(scope=["SUBJECT.READ"])
    with check.mending("token_without_rights"):
        give()
    block("add", "--reason", "Lost phone")
    with check.mending("token_blocked"):
        block("remove")


def test_tokens_that_no_rule_grants(check, site, topic):
    rule = {"when": {}, "topics": [topic.name], "key": {"sourceId": "{serial}"}}
    check.set(auth={"rules": [rule]})
    check.input = {"input": site.issuer.token()}

    with check.mending("token_lacks_claim", "token_without_rule"):
        check.input = {"input": site.issuer.token(serial="s-1")}
    check.set(auth={"rules": [rule | {"when": {"team": "a"}}], "reportOnly": True})
    with check.mending("token_needs_report_only") as found:
        assert found["fix"].endswith("with the rules: team.")
        check.set(auth=EVERYBODY)
