"""Kafka's passwords and certificates: wrong ones show, and new ones are taken on SIGHUP."""

import signal
import threading
from contextlib import contextmanager

import requests
import yaml
from confluent_kafka import admin

from tests.real.test_security import account_that_writes_only, pem_trust, post, tls
from tests.support.daemon import unused_port
from tests.support.gateway import is_running, wait_for
from tests.support.kafka_security import Account


def scram(security, account):
    return {
        "bootstrap.servers": security.scram_bootstrap,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.jaas.config": account.jaas(),
    }


def reload(gateway, **producer):
    content = yaml.safe_load(gateway.config.read_text())
    content["kafka"]["producer"] |= producer
    gateway.config.write_text(yaml.safe_dump(content))
    old = gateway.processes()["web"]
    gateway.master.send_signal(signal.SIGHUP)
    wait_for(lambda: not any(map(is_running, old)), "the old web workers to end", 40)


@contextmanager
def no_failed_post(real, gateway, topic):
    statuses, stop = [], threading.Event()

    def send():
        while not stop.wait(0.02):
            try:
                statuses.append(post(real, gateway, topic).status_code)
            except requests.RequestException as error:
                statuses.append(repr(error))

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        stop.set()
        sender.join()
    assert set(statuses) == {200}
    assert len(topic.messages()) == len(statuses)


def test_a_wrong_producer_password_beside_a_good_admin_one_is_502_and_not_ready(real, serve):
    topic, security = real.topic(), real.broker.security
    wrong = Account(security.writer.username, "not-the-password")
    kafka = {"producer": scram(security, wrong), "admin": scram(security, security.writer)}
    gateway = serve(kafka=kafka, ready_path="/health/live")

    assert requests.get(f"{gateway.url}/health/ready").status_code == 503
    assert post(real, gateway, topic).status_code == 502
    wait_for(lambda: "kafka_refused" in gateway.log.read_text(), "the log line")

    reload(gateway, **scram(security, security.writer))
    assert requests.get(f"{gateway.url}/health/ready").status_code == 200
    assert post(real, gateway, topic).status_code == 200


def test_a_new_password_is_taken_and_a_wrong_one_is_not(real, serve):
    topic, security = real.topic(), real.broker.security
    old = account_that_writes_only(real.broker, topic)
    gateway = serve(kafka={"producer": scram(security, old)})

    with no_failed_post(real, gateway, topic):
        reload(gateway, **scram(security, Account(old.username, "a-typo")))
        wait_for(lambda: "keeping the running Kafka" in gateway.log.read_text(), "the log line")
        reload(gateway, **scram(security, security.writer))
        client = admin.AdminClient({"bootstrap.servers": real.broker.bootstrap})
        rights = admin.AclBindingFilter(
            "ANY", None, "ANY", f"User:{old.username}", None, "ANY", "ANY"
        )
        assert client.delete_acls([rights])[rights].result()
        sent = len(topic.messages())
        wait_for(lambda: len(topic.messages()) > sent + 10, "posts without the old account")
    assert "a-typo" not in gateway.log.read_text()


def test_a_replaced_certificate_is_taken_and_its_expiry_is_a_metric(real, serve, tmp_path):
    closed, topic, security = real.topic(), real.topic(), real.broker.security
    file, metrics = tmp_path / "client.pem", f"127.0.0.1:{unused_port()}"
    security.write_client_pem(file, "has-no-rights", days=1)
    store = {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(file)}
    sections = tls(security.mutual_tls_bootstrap, pem_trust(security) | store)
    gateway = serve(**sections, server={"metricsAddress": metrics})
    assert post(real, gateway, closed).status_code != 200

    def expiry_shown():
        lines = requests.get(f"http://{metrics}/metrics").text.splitlines()
        name = "sluicegate_kafka_certificate_expiry_timestamp_seconds "
        return [float(line.split()[1]) for line in lines if line.startswith(name)]

    security.write_client_pem(file, security.writer.username, days=2)
    reload(gateway)
    wait_for(lambda: post(real, gateway, closed).status_code == 200, "the new rights")
    with no_failed_post(real, gateway, topic):
        expiry_epoch_s = security.write_client_pem(file, security.writer.username, days=3)
        reload(gateway)
        wait_for(lambda: expiry_shown() == [expiry_epoch_s], "the new expiry")
