"""Rules and providers, from gateway.yml to what is stored."""

import time
from unittest import mock

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OKPKey, RSAKey

from app.demo.issuer import Issuer
from tests.proxy.caller import CLIENT, SYSTEM_ADMIN, entry_codes, pulse_bytes, record_schema
from tests.support.samples import record_set
from tests.support.services import Issuer as KeyServer
from tests.support.site import BINARY, key, pulse

HEADER_MODE = "org.radarbase.gateway.inject.EcdsaJwtEnhancerFactory"
DEVICE_KEY = record_schema("Device", deviceId="string")
PARTICIPANTS = {"authorities": "ROLE_PARTICIPANT"}


@pytest.fixture(scope="module")
def shop():
    with Issuer() as issuer:
        yield issuer


def providers(shop, *rules):
    return {"providers": [{"issuer": shop.url, "audience": "api", "rules": list(rules)}]}


def bearer(shop, **claims):
    usual = {"iss": shop.url, "aud": "api", "exp": time.time() + 60, "sub": "d-1", "scope": "w"}
    return {"Authorization": f"Bearer {shop.sign(usual | claims)}"}


def test_what_no_rule_grants_is_403_on_every_route(site, make_caller, topic):
    closed = site.topic()
    caller = make_caller(auth={"rules": [{"when": PARTICIPANTS, "topics": [topic.name]}]})

    def statuses(to, **claims):
        record = {"key": {"data": key()}, "value": {"data": pulse()}}
        return [
            caller.post(to, to.batch(pulse()), **claims).status_code,
            caller.post(to, to.batch(pulse()), path="/partitions/0", **claims).status_code,
            caller.post(to, to.batch(pulse()), path="/validate", **claims).status_code,
            caller.post(to, record_set([pulse_bytes()]), BINARY, **claims).status_code,
            caller.stream(to, record, **claims).status_code,
        ]

    assert statuses(closed) == [403] * 5
    assert statuses(topic, **CLIENT, authorities=None) == [403] * 5
    assert statuses(topic, **SYSTEM_ADMIN, authorities=None) == [403] * 5
    assert statuses(topic) == [200] * 5
    assert (len(topic.messages()), closed.messages()) == (4, [])
    assert closed.name in caller.get("/topics").json


@pytest.mark.parametrize("report_only", [False, True])
def test_radars_own_checks_still_hold(make_caller, topic, report_only):
    rules = [{"when": {}, "topics": ["*"]}]
    caller = make_caller(auth={"rules": rules, "reportOnly": report_only})

    for foreign in (key("u-2"), key(source="s-9"), key(project="other")):
        assert caller.post(topic, topic.batch(pulse(), key=foreign)).status_code == 403
    assert caller.post(topic, topic.batch(pulse()), scope="OTHER").status_code == 403
    assert topic.messages() == []


def test_a_key_rule_holds_for_every_record_of_a_batch_or_stream(site, make_caller, shop):
    topic = site.topic(key=DEVICE_KEY)
    rule = {"when": {"scope": "w"}, "topics": [topic.name], "key": {"deviceId": "{sub}"}}
    caller = make_caller(auth={"managementPortalUrl": None} | providers(shop, rule))
    own, foreign = {"deviceId": "d-1"}, {"deviceId": "d-2"}
    mixed = topic.batch(records=[{"key": each, "value": pulse()} for each in (own, foreign)])
    stream = [{"key": {"data": each}, "value": {"data": pulse()}} for each in (own, foreign)]
    headers = bearer(shop)

    assert caller.post(topic, topic.batch(pulse(), key=own), headers=headers).status_code == 200
    assert caller.post(topic, mixed, headers=headers).status_code == 403
    assert caller.post(topic, topic.batch(pulse(), key=None), headers=headers).status_code == 403
    assert entry_codes(caller.stream(topic, *stream, headers=headers)) == [200, 40301]
    assert caller.post(topic, topic.batch(pulse(), key=own)).status_code == 401
    assert topic.keys() == [own, own]


def test_a_string_key_never_meets_a_key_rule(site, make_caller, shop):
    topic = site.topic(key=None)
    tied = {"when": {}, "topics": [topic.name], "key": {"deviceId": "{sub}"}}
    free = {"when": {"scope": "any"}, "topics": [topic.name]}
    caller = make_caller(auth=providers(shop, tied, free), topics={topic.name: {"key": "string"}})
    batch = topic.batch(pulse(), key="d-1")

    assert caller.post(topic, batch, headers=bearer(shop)).status_code == 403
    assert caller.post(topic, batch, headers=bearer(shop, scope="any")).status_code == 200
    assert [message.key() for message in topic.messages()] == [b"d-1"]


def test_a_providers_token_gets_no_project_from_its_roles_or_the_header(make_caller, topic, shop):
    auth = providers(shop, {"when": {}, "topics": [topic.name]})
    caller = make_caller(auth=auth, resourceConfig=HEADER_MODE)
    headers = bearer(shop, roles=["radar:ROLE_PARTICIPANT"])
    binary = record_set([pulse_bytes()])

    for sent in (headers, headers | {"RADAR-Project": "radar"}):
        assert caller.post(topic, binary, BINARY, headers=sent).status_code == 200
    assert topic.keys() == [{"projectId": None, "userId": "d-1", "sourceId": "s-1"}] * 2


def test_a_providers_token_sees_only_what_it_may_write(site, make_caller, topic, shop):
    hidden = site.topic()
    caller = make_caller(auth=providers(shop, {"when": {"scope": "w"}, "topics": [topic.name]}))
    granted, other = bearer(shop), bearer(shop, scope="r")

    assert caller.get("/topics", headers=granted).json == [topic.name]
    assert caller.get("/topics", headers=other).json == []
    for tail in ("", "/partitions", "/partitions/0"):
        names = (topic.name, hidden.name, "absent")
        replies = [caller.get(f"/topics/{name}{tail}", headers=granted) for name in names]
        assert [reply.status_code for reply in replies] == [200, 403, 403]
    for path in ("/brokers", "/v3/clusters"):
        assert [caller.get(path, headers=h).status_code for h in (granted, other)] == [200, 403]


def test_the_list_of_clusters_has_kafkas_id_and_needs_a_token(caller, kafka):
    body = caller.get("/v3/clusters").json

    assert body["kind"] == "KafkaClusterList"
    assert [cluster["cluster_id"] for cluster in body["data"]] == [kafka.cluster().id]
    assert caller.get("/v3/clusters", headers={"Authorization": None}).status_code == 401


def test_report_only_logs_once_and_does_not_relax_a_providers_rules(site, make_caller, topic, shop):
    closed = site.topic()
    rule = {"when": {}, "topics": [topic.name]}
    caller = make_caller(auth={"reportOnly": True, "rules": [rule]} | providers(shop, rule))

    with mock.patch("app.publish.permissions.log") as log:
        for to in (topic, closed, closed):
            assert caller.post(to, to.batch(pulse())).status_code == 200

    (call,) = log.warning.call_args_list
    assert f"client 'demo' and user 'u-1' to {closed.name}" in call.args[0] % call.args[1:]
    assert caller.post(closed, closed.batch(pulse()), headers=bearer(shop)).status_code == 403
    assert len(closed.messages()) == 2


def test_a_null_project_means_nothing_in_a_providers_key(make_caller, topic, shop):
    caller = make_caller(auth=providers(shop, {"when": {}, "topics": ["*"]}))

    reply = caller.post(topic, topic.batch(pulse(), key=key(project=None)), headers=bearer(shop))

    assert reply.status_code == 200
    [stored] = topic.keys()
    assert stored["projectId"] is None


@pytest.fixture
def post_as(make_caller, shop, topic):
    """Post a provider's token to a gateway that also has RADAR's keys, and these rules."""

    def post_as(rules, **claims):
        caller = make_caller(auth=providers(shop, *rules))
        return caller.post(topic, topic.batch(pulse()), headers=bearer(shop, **claims))

    return post_as


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        ({"client_id": "api"}, 200),
        ({"client_id": "another app"}, 401),
        ({"client_id": "api", "aud": "another api"}, 401),
        ({"aud": "api", "token_use": "id", "scope": None}, 401),
    ],
)
def test_cognitos_access_token_has_its_client_as_the_audience(post_as, claims, status):
    rules = [{"when": {"cognito:groups": "devices"}, "topics": ["*"]}]
    cognito = {"aud": None, "token_use": "access", "cognito:groups": ["devices"]}

    assert post_as(rules, **cognito | claims).status_code == status


def test_a_workloads_token_gets_only_what_a_rule_grants_to_its_subject(post_as, topic):
    job = {"sub": "repo:study/app:ref:refs/heads/main", "scope": None}
    anybody = {"when": {}, "topics": ["*"]}
    named = {"when": {"sub": job["sub"]}, "topics": [topic.name]}

    unnamed = post_as([anybody], **job)

    assert unnamed.status_code == 401 and "a rule must name its sub" in unnamed.json["message"]
    assert post_as([anybody, named | {"topics": ["other"]}], **job).status_code == 403
    assert post_as([named], **job, nonce="of a login").status_code == 401
    assert post_as([anybody, named], **job | {"sub": "repo:other"}).status_code == 401
    assert topic.messages() == []
    assert post_as([named], **job).status_code == 200


@pytest.mark.parametrize("audience", ["api", "res_gateway"])
def test_an_issuer_that_differs_by_a_slash_is_named(post_as, shop, audience):
    reply = post_as([{"when": {}, "topics": ["*"]}], iss=f"{shop.url}/", aud=audience)

    assert reply.status_code == 401
    assert f"issuer '{shop.url}/' is not one of auth.providers" in reply.json["message"]


def test_radars_own_expired_token_is_not_blamed_on_its_issuer(make_caller, shop, topic):
    caller = make_caller(auth=providers(shop, {"when": {}, "topics": ["*"]}))

    assert caller.post(topic, {}, exp=1).json["message"] == "The token has expired"


RSA = RSAKey.generate_key(2048)
CURVES = {"ES256": "P-256", "ES384": "P-384", "ES512": "P-521", "ES256K": "secp256k1"}
SIGNERS = [
    *((f"{kind}{bits}", RSA) for kind in ("RS", "PS") for bits in (256, 384, 512)),
    *((name, ECKey.generate_key(curve)) for name, curve in CURVES.items()),
    *((name, OKPKey.generate_key(c)) for c in ("Ed25519", "Ed448") for name in ("EdDSA", c)),
]


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
@pytest.mark.parametrize(
    ("algorithm", "signer", "declared", "status"),
    [
        *((name, signer, said, 200) for name, signer in SIGNERS for said in (name, None)),
        ("PS256", RSA, "RS256", 401),
    ],
)
def test_each_public_key_algorithm_is_taken(
    make_caller, topic, algorithm, signer, declared, status
):
    published = signer.as_dict(private=False) | {"alg": declared}
    claims = {"iss": "shop", "aud": "api", "exp": time.time() + 60, "scope": "w"}
    token = jwt.encode({"alg": algorithm}, claims, signer, algorithms=[algorithm])
    server = KeyServer()
    server.answer = lambda _: (200, {"keys": [published]})
    with server:
        provider = {"issuer": "shop", "audience": "api", "keysUrl": server.url}
        caller = make_caller(
            auth={"providers": [provider | {"rules": [{"when": {}, "topics": "*"}]}]}
        )

        reply = caller.post(
            topic, topic.batch(pulse()), headers={"Authorization": f"Bearer {token}"}
        )

    assert reply.status_code == status
