import base64
import json
import time

import pytest
import requests
from confluent_kafka import admin

from tests.ops.operator import Operator
from tests.support.kafka_security import OAUTH_MODULE, PLAIN_MODULE, Account
from tests.support.services import Service
from tests.support.site import pulse


def post(real, gateway, topic):
    url = f"{gateway.url}/topics/{topic.name}"
    return requests.post(url, json=topic.batch(pulse()), headers=real.headers())


def as_the_chart(security, account):
    """The Helm chart repeats the settings for both clients, and puts JAAS in the environment."""
    client = {
        "bootstrap.servers": security.scram_bootstrap,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-512",
    }
    return {
        "kafka": {"producer": client | {"compression.type": "lz4"}, "admin": dict(client)},
        "env": {f"KAFKA_{who}_SASL_JAAS_CONFIG": account.jaas() for who in ("PRODUCER", "ADMIN")},
    }


def tls(bootstrap, properties):
    producer = {"bootstrap.servers": bootstrap, "security.protocol": "SSL"}
    return {"kafka": {"producer": producer | properties}}


def pem_trust(security):
    return {"ssl.truststore.type": "PEM", "ssl.truststore.location": str(security.ca_pem)}


def pkcs12(store, path, security):
    return {
        f"ssl.{store}.type": "PKCS12",
        f"ssl.{store}.location": str(path),
        f"ssl.{store}.password": security.store_password,
    }


CONNECTIONS = {
    "plain": lambda s: {},
    "scram as the chart sets it": lambda s: as_the_chart(s, s.writer),
    "tls with a pem file": lambda s: tls(s.tls_bootstrap, pem_trust(s)),
    "tls with inline pem": lambda s: tls(
        s.tls_bootstrap,
        {"ssl.truststore.type": "PEM", "ssl.truststore.certificates": s.ca_pem.read_text()},
    ),
    "tls with pkcs12": lambda s: tls(s.tls_bootstrap, pkcs12("truststore", s.truststore, s)),
    "mutual tls with pkcs12": lambda s: tls(
        s.mutual_tls_bootstrap,
        pkcs12("truststore", s.truststore, s) | pkcs12("keystore", s.client_keystore, s),
    ),
    "mutual tls with pem": lambda s: tls(
        s.mutual_tls_bootstrap,
        pem_trust(s) | {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(s.client_pem)},
    ),
    "sasl plain over tls": lambda s: tls(
        s.sasl_tls_bootstrap,
        pem_trust(s)
        | {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.jaas.config": s.writer.jaas(PLAIN_MODULE),
        },
    ),
}


@pytest.mark.parametrize("connection", CONNECTIONS)
def test_a_record_reaches_kafka(real, serve, connection):
    topic = real.topic()
    gateway = serve(**CONNECTIONS[connection](real.broker.security))

    assert post(real, gateway, topic).status_code == 200
    assert topic.values() == [pulse()]


def test_a_wrong_password_is_a_bad_gateway_and_stays_out_of_the_log(real, serve):
    topic, security = real.topic(), real.broker.security
    account = Account(security.writer.username, "not-the-password")
    gateway = serve(**as_the_chart(security, account), ready_path="/health/live")

    reply = post(real, gateway, topic)

    assert (reply.status_code, reply.json()["error_code"]) == (502, 50002)
    assert "WWW-Authenticate" not in reply.headers
    assert account.password not in gateway.log.read_text() + reply.text
    assert topic.messages() == []


def account_that_writes_only(broker, topic):
    account = Account(f"writes-{topic.name}", "a-password")
    client = admin.AdminClient({"bootstrap.servers": broker.bootstrap})
    scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
    login = admin.UserScramCredentialUpsertion(account.username, scram, account.password.encode())
    client.alter_user_scram_credentials([login])[account.username].result()
    rights = [
        admin.AclBinding("TOPIC", name, "LITERAL", f"User:{account.username}", "*", right, "ALLOW")
        for name, right in (("*", "DESCRIBE"), (topic.name, "WRITE"))
    ]
    for granted in client.create_acls(rights).values():
        granted.result()
    return account


def test_a_topic_without_an_acl_is_a_bad_gateway_and_spares_the_others(real, serve):
    closed, open_ = real.topic(), real.topic()
    account = account_that_writes_only(real.broker, open_)
    gateway = serve(**as_the_chart(real.broker.security, account))

    replies = [post(real, gateway, topic) for topic in (closed, open_, closed, open_)]

    assert [reply.status_code for reply in replies] == [502, 200, 502, 200]
    assert replies[0].json()["offsets"] == [
        {"partition": None, "offset": None, "error_code": 50002, "error": "bad_gateway"}
    ]
    assert (closed.values(), open_.values()) == ([], [pulse()] * 2)


def test_an_account_that_may_write_no_topic_is_a_bad_gateway(real, serve):
    topic, security = real.topic(), real.broker.security
    gateway = serve(**as_the_chart(security, security.describer))

    replies = [post(real, gateway, topic) for _ in range(2)]

    assert [(r.status_code, r.json()["error_code"]) for r in replies] == [(502, 50002)] * 2
    assert topic.messages() == []


def test_a_broker_with_an_untrusted_certificate_gets_no_record(real, serve):
    topic = real.topic()
    gateway = serve(**tls(real.broker.security.tls_bootstrap, {}), ready_path="/health/live")

    assert post(real, gateway, topic).status_code == 503
    assert topic.messages() == []


class TokenEndpoint(Service):
    """Gives the client `gateway` an unsigned token, as the broker's OAUTH listener takes."""

    def answer(self, request):
        if request.headers["Authorization"] != f"Basic {base64.b64encode(b'gateway:s3').decode()}":
            return 401, {"error": "invalid_client"}
        claims = {"sub": "gateway", "iat": int(time.time()), "exp": int(time.time()) + 600}
        parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
        token = "".join(base64.urlsafe_b64encode(p).decode().rstrip("=") + "." for p in parts)
        return 200, {"access_token": token, "token_type": "bearer"}


def test_javas_oauth_login_serves_the_gateway_and_its_commands(real, serve, tmp_path):
    topic = real.topic()
    with TokenEndpoint() as endpoint:
        producer = {
            "bootstrap.servers": f"127.0.0.1:{real.broker.security.ports['OAUTH']}",
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.token.endpoint.url": f"{endpoint.url}/token",
            "sasl.jaas.config": f'{OAUTH_MODULE} required clientId="gateway" clientSecret="s3";',
        }
        gateway = serve(kafka={"producer": producer})
        operator = Operator(tmp_path, real.gateway_file(kafka={"producer": producer}))

        assert post(real, gateway, topic).status_code == 200
        assert operator.run("block", "add", "--user", "u-9", "--reason", "why").exit_code == 0
        assert [
            row["id"]
            for row in map(json.loads, operator.run("block", "list", "--json").stdout.splitlines())
        ] == ["u-9"]
    assert topic.values() == [pulse()]
