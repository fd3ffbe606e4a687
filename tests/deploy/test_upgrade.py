"""A `gateway.yml` that was written for version 0.1 still serves."""

import json
import os
import sys
from pathlib import Path
from string import Template

import requests
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12
from joserfc.jwk import RSAKey

from app.demo.issuer import Issuer
from tests.deploy.commands import answers
from tests.support.daemon import Daemon, unused_port
from tests.support.gateway import ROOT
from tests.support.kafka_security import PLAIN_MODULE
from tests.support.site import Site, pulse

ORIGIN = "https://app.example.org"


def write_settings(directory, site, offline_issuer, port):
    security = site.broker.security
    authority = x509.load_pem_x509_certificate(security.ca_pem.read_bytes())
    trusted = [pkcs12.PKCS12Certificate(authority, b"selfsigned")]
    store = pkcs12.serialize_java_truststore(trusted, BestAvailableEncryption(b"0123"))
    (directory / "tokens.p12").write_bytes(store)
    text = Template(
        Path(__file__).with_name("released").joinpath("gateway-0.1.yml").read_text()
    ).substitute(
        port=port,
        metrics_port=unused_port(),
        standby_port=unused_port(),
        issuer_url=site.issuer.url,
        ecdsa_key=json.dumps(offline_issuer.public_pem),
        rsa_key=json.dumps(RSAKey.generate_key(2048).as_pem(private=False).decode()),
        token_store=directory / "tokens.p12",
        bootstrap=security.sasl_tls_bootstrap,
        jaas=json.dumps(security.writer.jaas(PLAIN_MODULE)),
        truststore=security.truststore,
        keystore=security.client_keystore,
        store_password=security.store_password,
        registry_url=site.registry.url,
        authority=security.ca_pem,
    )
    (directory / "gateway.yml").write_text(text)
    return directory / "gateway.yml"


def test_every_setting_of_the_first_release_still_serves(site, apache_kafka, tmp_path):
    port, offline_issuer = unused_port(), Issuer()
    url = f"http://127.0.0.1:{port}/radar-gateway"
    site = Site(apache_kafka, site.registry, site.issuer)
    topic = site.topic()
    apache_kafka.create_topic("sluicegate_quarantine", config={"retention.ms": -1})
    config = write_settings(tmp_path, site, offline_issuer, port)
    command = [sys.executable, "-m", "gunicorn", "-c", "gunicorn.conf.py", "wsgi:app"]
    env = os.environ | {"GATEWAY_CONFIG": str(config), "WEB_CONCURRENCY": "2"}
    gateway = Daemon(command, tmp_path / "gateway.log", cwd=ROOT, env=env)

    def post(headers, *values):
        body = json.dumps(topic.batch(*values))
        return requests.post(f"{url}/topics/{topic.name}", body, headers=headers, timeout=60)

    try:
        gateway.wait_until(lambda: answers(f"{url}/health/ready"), timeout_s=60)
        first, repeat = (post(site.headers(), pulse(1), pulse("no time")) for _ in range(2))
        cookie = f"authorizationBearer={offline_issuer.token()}"
        browser = {"Cookie": cookie, "Origin": ORIGIN, "Content-Type": "application/json"}
        from_browser = post(browser, pulse(2))
    finally:
        gateway.kill()

    assert [reply.status_code for reply in (first, repeat, from_browser)] == [200] * 3
    assert from_browser.headers["Access-Control-Allow-Origin"] == ORIGIN
    assert topic.values() == [pulse(1), pulse(2)]
    assert len(apache_kafka.read("_sluicegate_quarantine")) == 1
