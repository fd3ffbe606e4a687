"""Fetching keys: forms, rotation and outages. The clock is the test's."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from joserfc.jwk import ECKey, OKPKey, RSAKey

from app.auth import KeysUnavailable, TokenRejected, Verifier
from app.auth.signing_keys import parse_key_set
from app.config import AuthSettings, ProviderSettings
from tests.support.services import Issuer


class Watched(Issuer):
    """Counts fetches, and holds them while `gate` is clear."""

    def __init__(self):
        super().__init__()
        self.fetches = 0
        self.reply = None
        self.arrived = threading.Event()
        self.gate = threading.Event()
        self.gate.set()

    def answer(self, request):
        self.fetches += 1
        self.arrived.set()
        self.gate.wait(30)
        return self.reply or super().answer(request)

    def hold(self):
        self.arrived.clear()
        self.gate.clear()

    def __exit__(self, *error):
        self.gate.set()
        super().__exit__(*error)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def issuer():
    with Watched() as running:
        yield running


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def verifier(issuer, clock):
    return Verifier(AuthSettings(key_urls=(issuer.url + "/oauth/token_key",)), monotonic=clock)


def settle():
    for thread in threading.enumerate():
        if thread.name == "cache":
            thread.join(10)


@pytest.mark.parametrize("path", ["/oauth/token_key", "/.well-known/jwks.json"])
def test_keys_are_fetched_once_at_first_use_by_many_requests(issuer, path):
    verifier = Verifier(AuthSettings(key_urls=(issuer.url + path,)))
    assert verifier.sources()[0].age_s is None and issuer.fetches == 0
    with ThreadPoolExecutor(16) as pool:
        senders = list(pool.map(verifier.verify, [issuer.token() for _ in range(64)]))
    assert {sender.user for sender in senders} == {"u-1"}
    assert issuer.fetches == 1


def test_unusable_keys_are_skipped_one_by_one():
    rsa, ec = RSAKey.generate_key(2048), ECKey.generate_key("P-384").as_dict(private=False)
    public = rsa.as_dict(private=False)
    unusable = [
        None,
        {"kty": "oct", "k": "AAAA"},
        {"kty": "RSA"},
        {"kty": "RSA", "n": 5},
        {"kty": "EC", "value": "text"},
        OKPKey.generate_key("X25519").as_dict(private=False),
        {**ec, "x": ec["y"]},
        {**ec, "crv": "P-1"},
        {**ec, "use": "enc"},
        {**public, "alg": "RSA-OAEP"},
    ]
    usable = [ec, {**public, "alg": "RS512"}, {"alg": "X", "value": rsa.as_pem().decode()}]
    assert parse_key_set(json.dumps({"keys": unusable}).encode()) == frozenset()
    keys = parse_key_set(json.dumps({"keys": unusable + usable}).encode())
    assert sorted(" ".join(key.algorithms) for key in keys) == [
        "ES384",
        "RS256 RS384 RS512 PS256 PS384 PS512",
        "RS512",
    ]


def test_a_new_key_works_at_once_and_the_withdrawn_one_stops(issuer, verifier):
    old = issuer.token()
    verifier.verify(old)
    issuer.rotate()
    assert verifier.verify(issuer.token()).user == "u-1"
    with pytest.raises(TokenRejected):
        verifier.verify(old)


def test_unknown_signatures_cause_one_fetch_in_thirty_seconds(issuer, verifier, clock):
    verifier.verify(issuer.token())
    for clock.now, fetches in ((1, 2), (2, 2), (30, 2), (31, 3)):
        with pytest.raises(TokenRejected):
            verifier.verify(Issuer().token())
        assert issuer.fetches == fetches


def test_known_keys_serve_while_a_refresh_hangs_and_until_it_withdraws_them(
    issuer, verifier, clock
):
    remembered, fresh = issuer.token(), issuer.token(sub="u-2")
    verifier.verify(remembered)
    issuer.rotate()
    issuer.hold()
    clock.now = 300
    assert verifier.verify(remembered).user == "u-1"
    assert issuer.arrived.wait(10)
    assert verifier.verify(fresh).user == "u-2"
    issuer.gate.set()
    settle()
    assert issuer.fetches == 2
    with pytest.raises(TokenRejected):
        verifier.verify(remembered)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ((500, {}), "answered 500"),
        ((200, "<html>"), "not a key set"),
        ((200, {"keys": ["x" * 300_000]}), "larger than"),
    ],
)
def test_a_failed_fetch_keeps_the_last_good_keys(issuer, verifier, clock, reply, error):
    verifier.refresh()
    issuer.reply, clock.now = reply, 400
    (source,) = verifier.refresh()
    assert (source.keys, source.age_s) == (1, 400) and error in source.error
    assert verifier.verify(issuer.token()).user == "u-1"
    with pytest.raises(KeysUnavailable):
        verifier.verify(Issuer().token())


def test_an_empty_key_set_withdraws_the_last_key(issuer, verifier):
    token = issuer.token()
    verifier.verify(token)
    issuer.reply = (200, {"keys": []})
    verifier.refresh()
    with pytest.raises(KeysUnavailable):
        verifier.verify(token)


def test_an_outage_at_start_is_not_the_tokens_fault_and_ends_unaided(issuer, verifier, clock):
    issuer.stop()
    with pytest.raises(KeysUnavailable):
        verifier.verify(issuer.token())
    with pytest.raises(TokenRejected, match="expired"):
        verifier.verify(issuer.token(exp=1))
    issuer.start()
    clock.now = 1
    assert verifier.verify(issuer.token()).user == "u-1"
    assert verifier.sources()[0].error is None


def test_only_one_request_waits_for_the_retry_of_a_failing_source(issuer, verifier, clock):
    issuer.reply = (500, {})
    verifier.refresh()
    issuer.reply, clock.now = None, 1
    issuer.hold()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(verifier.verify, issuer.token())
        assert issuer.arrived.wait(10)
        with pytest.raises(KeysUnavailable):
            verifier.verify(issuer.token())
        issuer.gate.set()
        assert first.result().user == "u-1"


def test_a_hanging_source_does_not_hold_up_another(issuer):
    with Watched() as hanging:
        hanging.hold()
        urls = tuple(server.url + "/oauth/token_key" for server in (hanging, issuer))
        verifier = Verifier(AuthSettings(key_urls=urls))
        assert verifier.verify(issuer.token()).user == "u-1"
        assert [(source.keys, source.error) for source in verifier.sources()] == [
            (0, None),
            (1, None),
        ]


def test_a_sources_credentials_stay_out_of_its_health_and_the_log(issuer, caplog):
    issuer.stop()
    url = issuer.url.replace("//", "//u:hunter2@") + "/keys?key=hunter2"
    (source,) = Verifier(AuthSettings(key_urls=(url,))).refresh()
    settle()
    assert (source.name, source.error) == (
        issuer.url + "/keys",
        "cannot connect: Connection refused",
    )
    assert source.name in caplog.text and "hunter2" not in caplog.text


def test_a_server_that_takes_a_few_seconds_is_waited_for(issuer, verifier):
    issuer.hold()
    threading.Timer(2.6, issuer.gate.set).start()
    assert verifier.verify(issuer.token()).user == "u-1"


def test_padded_numbers_in_a_key_set_are_taken():
    keys = [RSAKey.generate_key(2048), ECKey.generate_key("P-256")]
    plain = [key.as_dict(private=False) for key in keys]
    padded = [
        key | {name: key[name] + "=" * (-len(key[name]) % 4) for name in "nexy" if name in key}
        for key in plain
    ]
    found = parse_key_set(json.dumps({"keys": padded}).encode())
    assert {key.der for key in found} == {key.as_der(private=False) for key in keys}


@pytest.mark.parametrize("status", [401, 404])
def test_a_portal_without_keys_beside_a_good_key_set_is_no_outage(issuer, status):
    issuer.app.get("/portal/oauth/token_key", endpoint="none")(lambda: ({}, status))
    urls = (f"{issuer.url}/portal/oauth/token_key", f"{issuer.url}/.well-known/jwks.json")
    verifier = Verifier(AuthSettings(key_urls=urls))
    with pytest.raises(TokenRejected):
        verifier.verify(Issuer().token())
    assert verifier.verify(issuer.token()).user == "u-1"
    assert verifier.healthy and [source.is_unused for source in verifier.sources()] == [True, False]


@pytest.mark.parametrize(
    "paths", [["/portal/oauth/token_key"], ["/oauth/token_key", "/misspelt/jwks.json"]]
)
def test_any_other_404_is_an_outage(issuer, paths):
    verifier = Verifier(AuthSettings(key_urls=tuple(issuer.url + path for path in paths)))
    with pytest.raises(KeysUnavailable):
        verifier.verify(Issuer().token())
    assert not verifier.healthy


def test_a_404_from_a_portal_that_had_keys_is_an_outage(issuer):
    with Issuer() as other:
        urls = (f"{issuer.url}/oauth/token_key", f"{other.url}/.well-known/jwks.json")
        verifier = Verifier(AuthSettings(key_urls=urls))
        verifier.refresh()
        issuer.reply = (404, {})
        verifier.refresh()
        with pytest.raises(KeysUnavailable):
            verifier.verify(Issuer().token())


def test_an_expired_token_names_its_holder_only_if_it_is_genuine_even_before_any_fetch(
    issuer, verifier
):
    def holder(token):
        with pytest.raises(TokenRejected, match="expired") as caught:
            verifier.verify(token)
        return caught.value.sender

    sender = holder(issuer.token(exp=1))
    assert (sender.user, sender.default_project, sender.sources) == ("u-1", "radar", {"s-1", "s-2"})
    assert holder(Issuer().token(exp=1)) is None
    assert issuer.fetches == 1


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ((200, {"issuer": "https://other.example/", "jwks_uri": ""}), "'https://other.example/'"),
        ((200, {"keys": []}), "not an OpenID configuration"),
        ((404, {}), "answered 404"),
    ],
)
def test_discovery_that_fails_says_why(issuer, reply, error):
    issuer.reply = reply
    verifier = Verifier(AuthSettings(providers=(ProviderSettings(issuer.url, ("api",), ()),)))
    (source,) = verifier.refresh()
    assert error in source.error and source.name.endswith("/.well-known/openid-configuration")
