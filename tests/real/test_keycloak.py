"""The worked move in docs/guides/move-from-confluent.md, with tokens from real Keycloak."""

import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
import yaml
from confluent_kafka.admin import AdminClient

from app.auth import Verifier
from app.config import load_settings
from app.config.settings import BearerSettings, OAuthClient, RegistrySettings
from app.registry.login import Login
from tests.deploy.commands import run
from tests.proxy.caller import record_schema
from tests.support.daemon import unused_port
from tests.support.gateway import ROOT, Gateway
from tests.support.keycloak import user
from tests.support.samples import avro_bytes, avro_datum, framed
from tests.support.site import JSON_V2
from tests.support.tools import require

PAGE = (ROOT / "docs/guides/move-from-confluent.md").read_text()
ORDER = record_schema("Order", total="int")
DEVICE = record_schema("Device", deviceId="string")
READING = record_schema("Reading", celsius="double")
SECRET = "checkout-secret"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def create_shop_realm(keycloak):
    audience = {
        "name": "audience",
        "protocol": "openid-connect",
        "protocolMapper": "oidc-audience-mapper",
        # With the audience in the ID token too, only its kind can keep that out.
        "config": {
            "included.custom.audience": "sluicegate",
            "access.token.claim": "true",
            "id.token.claim": "true",
        },
    }
    clients = [
        {"clientId": "checkout", "secret": SECRET, "serviceAccountsEnabled": True},
        {"clientId": "devices", "publicClient": True, "directAccessGrantsEnabled": True},
    ]
    realm = keycloak.create_realm(
        {
            "roles": {"realm": [{"name": "device"}]},
            "clients": [{"protocolMappers": [audience], **client} for client in clients],
            "users": [user("pump", realmRoles=["device"]), user("clerk")],
        }
    )
    scope = {"name": "orders:write", "protocol": "openid-connect"}
    scope_id = realm.admin("POST", "/client-scopes", json=scope).headers["Location"].split("/")[-1]
    [checkout] = realm.admin("GET", "/clients?clientId=checkout").json()
    realm.admin("PUT", f"/clients/{checkout['id']}/default-client-scopes/{scope_id}")
    return realm


@pytest.fixture(scope="module")
def shop(real, keycloak, tmp_path_factory):
    realm, directory = create_shop_realm(keycloak), tmp_path_factory.mktemp("shop")
    for topic in ("orders.eu", "telemetry"):
        real.broker.create_topic(topic)
    subjects = {"orders.eu-value": ORDER, "telemetry-key": DEVICE, "telemetry-value": READING}
    subjects["orders.eu-key"] = '"string"'
    ids = {subject: real.registry.register(subject, schema) for subject, schema in subjects.items()}
    [text] = blocks("yaml")
    for shown, actual in {
        "0.0.0.0:8082": f"127.0.0.1:{unused_port()}",
        "kafka:9092": real.broker.bootstrap,
        "http://registry:8081": real.registry.url,
        "https://login.example.org/realms/shop": realm.issuer,
    }.items():
        text = text.replace(shown, actual)
    gateway = Gateway(directory, yaml.safe_load(text), env={"WEB_CONCURRENCY": "1"})
    gateway.config.write_text(text)
    with gateway:
        yield SimpleNamespace(realm=realm, gateway=gateway, ids=ids)


def log_in(shop, name):
    login = {"username": name, "password": "password", "scope": "openid"}
    return shop.realm.token(grant_type="password", client_id="devices", **login)


def post_reading(shop, token, device_id):
    body = {
        "key_schema_id": shop.ids["telemetry-key"],
        "value_schema_id": shop.ids["telemetry-value"],
        "records": [{"key": {"deviceId": device_id}, "value": {"celsius": 20.5}}],
    }
    headers = {"Authorization": f"Bearer {token}", "Content-Type": JSON_V2}
    return requests.post(f"{shop.gateway.url}/topics/telemetry", json=body, headers=headers)


def subject_of(shop, name):
    return shop.realm.admin("GET", f"/users?username={name}").json()[0]["id"]


def test_the_pages_commands_print_and_store_what_it_says(real, shop):
    require("jq")
    order_id = shop.ids["orders.eu-value"]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "ISSUER": shop.realm.issuer,
        "SECRET": SECRET,
        "GATEWAY": shop.gateway.url,
        "ORDER_ID": str(order_id),
    }
    script = "".join(["set -e -o pipefail\n", *blocks("sh"), 'echo "$CLUSTER"'])

    printed = run("bash", "-c", script, cwd=shop.gateway.config.parent, env=environment)

    def stored_key(text):
        return framed(shop.ids["orders.eu-key"], avro_bytes("string", text))

    admin = AdminClient({"bootstrap.servers": real.broker.bootstrap})
    assert printed == "".join(blocks("text")) + admin.list_topics(timeout=30).cluster_id + "\n"
    assert {message.key(): message.value() for message in real.broker.read("orders.eu")} == {
        stored_key("o-0"): None,
        stored_key("o-1"): framed(order_id, avro_bytes(ORDER, {"total": 1250})),
        stored_key("o-2"): framed(order_id, avro_bytes(ORDER, {"total": 300})),
    }


def test_a_device_writes_only_under_its_own_id(real, shop):
    pump, clerk = subject_of(shop, "pump"), subject_of(shop, "clerk")
    token = log_in(shop, "pump")["access_token"]

    assert post_reading(shop, token, pump).status_code == 200
    assert post_reading(shop, token, clerk).status_code == 403
    assert post_reading(shop, log_in(shop, "clerk")["access_token"], clerk).status_code == 403
    stored = [avro_datum(DEVICE, message.key()) for message in real.broker.read("telemetry")]
    assert stored == [{"deviceId": pump}]
    listed = requests.get(
        f"{shop.gateway.url}/topics", headers={"Authorization": f"Bearer {token}"}
    )
    assert listed.json() == ["telemetry"]


def test_id_and_refresh_tokens_are_not_access_tokens(shop):
    tokens, pump = log_in(shop, "pump"), subject_of(shop, "pump")

    as_id = post_reading(shop, tokens["id_token"], pump)

    assert as_id.status_code == 401 and "An ID token" in as_id.json()["message"]
    assert post_reading(shop, tokens["refresh_token"], pump).status_code == 401


def test_another_realm_of_the_same_server_is_another_issuer(keycloak, shop):
    other = SimpleNamespace(realm=create_shop_realm(keycloak))

    reply = post_reading(shop, log_in(other, "pump")["access_token"], subject_of(other, "pump"))

    assert reply.status_code == 401 and "issuer" in reply.json()["message"]


def test_the_login_for_the_registry_gets_a_service_accounts_token(shop):
    client = OAuthClient(shop.realm.token_url, "checkout", SECRET, "orders:write")
    login = Login(RegistrySettings(("http://registry",), bearer=BearerSettings(client, {})))
    verifier = Verifier(load_settings(shop.gateway.config, {}).auth)

    service = verifier.verify(login.headers()["Authorization"].removeprefix("Bearer "))
    device = verifier.verify(log_in(shop, "pump")["access_token"])

    assert (service.client_id, service.is_client) == ("checkout", True)
    assert (device.client_id, device.is_client) == ("devices", False)
