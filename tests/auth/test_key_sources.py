"""Fetching keys: forms, rotation and outages. The clock is the test's."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from joserfc.jwk import ECKey, OKPKey, RSAKey

from app.auth import KeysUnavailable, TokenRejected, Verifier
from app.auth.fetch import Download
from app.auth.signing_keys import KeySetError, parse_key_set
from app.config import AuthSettings
from app.demo.issuer import Issuer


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
        if thread.name == "keys":
            thread.join(10)


@contextmanager
def serving(*replies):
    """A server that answers each connection with the next reply's chunks, 20 ms apart."""
    done = threading.Event()

    def serve():
        for chunks in replies:
            with suppress(OSError), listener.accept()[0] as connection:
                connection.recv(65536)
                for chunk in chunks:
                    connection.sendall(chunk)
                    if done.wait(0.02):
                        return

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/keys"
        finally:
            done.set()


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
        OKPKey.generate_key().as_dict(private=False),
        {**ec, "x": ec["y"]},
        {**ec, "crv": "P-1"},
        {**ec, "use": "enc"},
        {**public, "alg": "PS256"},
    ]
    usable = [ec, {**public, "alg": "RS512"}, {"alg": "X", "value": rsa.as_pem().decode()}]
    assert parse_key_set(json.dumps({"keys": unusable}).encode()) == frozenset()
    keys = parse_key_set(json.dumps({"keys": unusable + usable}).encode())
    assert sorted(key.algorithm for key in keys) == ["ES384", "RS256", "RS512"]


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
    assert (source.name, source.error) == (issuer.url + "/keys", "the connection failed")
    assert source.name in caplog.text and "hunter2" not in caplog.text


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_reply_that_trickles_in_meets_the_total_deadline(start):
    with serving([start, *[b"x"] * 1000]) as url, pytest.raises(KeySetError, match="no complete"):
        Download(url, deadline_s=0.2)()


def test_a_redirect_is_followed_without_reading_its_body(issuer):
    head = f"HTTP/1.1 302 Found\r\nLocation: {issuer.url}/oauth/token_key\r\n\r\n".encode()
    with serving([head, *[b"x"] * 1000]) as url:
        assert len(parse_key_set(Download(url)())) == 1
