"""Which tokens are accepted, against keys that need no fetch."""

import base64
import hmac
import json
import random

import pytest
from joserfc import jws
from joserfc.jwk import ECKey, RSAKey

from app.auth import TokenRejected, Verifier
from app.auth import verifier as verifier_module
from app.auth.permissions import describe
from app.config import AuthSettings

NOW = 1_700_000_000
KEYS = {
    "ES256": ECKey.generate_key("P-256"),
    "ES384": ECKey.generate_key("P-384"),
    "ES512": ECKey.generate_key("P-521"),
    "RS256": RSAKey.generate_key(2048),
}
CLAIMS = {"aud": ["x", "res_gateway"], "iss": "mp", "sub": "ana", "exp": NOW + 60, "scope": "a"}


def encoded(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def signed(algorithm="ES256", key=None, header=(), payload=None, **changes):
    claims = {name: value for name, value in (CLAIMS | changes).items() if value is not None}
    head = encoded({"alg": algorithm, **dict(header)})
    content = f"{head}.{encoded(claims if payload is None else payload)}"
    signature = jws.JWSRegistry.algorithms[algorithm].sign(content.encode(), key or KEYS[algorithm])
    return f"{content}.{encoded(signature)}"


def verifier(epoch=lambda: NOW, **settings):
    keys = tuple(key.as_der(private=False) for key in KEYS.values())
    return Verifier(AuthSettings(static_keys=keys, **settings), epoch=epoch)


@pytest.fixture
def checks(monkeypatch):
    """The signature checks that were made."""
    made, validate = [], jws.validate_compact
    monkeypatch.setattr(
        jws, "validate_compact", lambda *a, **k: made.append(a) or validate(*a, **k)
    )
    return made


@pytest.mark.parametrize("algorithm", KEYS)
def test_every_key_is_tried_whatever_the_header_says_of_it(algorithm):
    token = signed(algorithm, header={"kid": "unknown", "vendor": "x" * 1000})
    sender = verifier().verify(token)
    assert (sender.user, sender.expires_at_epoch_s) == ("ana", NOW + 90)


@pytest.mark.parametrize(
    "changes", [{"aud": "res_gateway"}, {"exp": NOW - 29}, {"nbf": NOW + 30}, {"iat": NOW + 29.5}]
)
def test_a_token_within_the_leeway_or_with_one_audience_is_accepted(changes):
    assert verifier(issuers=("other", "mp")).verify(signed(**changes)).user == "ana"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"exp": NOW - 30}, "expired"),
        ({"exp": None}, "no exp"),
        ({"exp": str(NOW + 60)}, "not a time"),
        ({"exp": 10**400}, "not a"),
        ({"exp": float("inf")}, "not a"),
        ({"nbf": NOW + 31}, "not valid yet"),
        ({"iat": NOW + 31}, "not valid yet"),
        ({"aud": None}, "audience"),
        ({"aud": "res_gateway2"}, "audience"),
        ({"aud": {"res_gateway": 1}}, "audience"),
        ({"iss": "m"}, "issuer"),
        ({"iss": None}, "issuer"),
        ({"scope": None}, "no scope"),
        ({"ati": "1", "jti": "2"}, "refresh token"),
        ({"key": ECKey.generate_key("P-256")}, "no known key"),
        ({"algorithm": "PS256", "key": RSAKey.generate_key(2048)}, "no known key"),
        ({"header": {"crit": ["b64"], "b64": True}}, "extension"),
        ({"payload": [CLAIMS]}, "not a signed JWT"),
        ({"payload": b'{"a":' + b"[" * 20000}, "not a signed JWT"),
        ({"padding": "x" * 70000}, "not a signed JWT"),
    ],
)
def test_a_token_is_rejected_with_the_cause(changes, cause):
    with pytest.raises(TokenRejected, match=cause) as caught:
        verifier(issuers=("mp",)).verify(signed(**changes))
    assert caught.value.code == "token_unverified"


def test_a_token_cannot_choose_its_own_algorithm_or_key():
    body, own = encoded(CLAIMS), ECKey.generate_key("P-256")
    content = f"{encoded({'alg': 'HS256'})}.{body}"
    mac = hmac.digest(KEYS["RS256"].as_pem(private=False), content.encode(), "sha256")
    for token in (
        f"{encoded({'alg': 'none'})}.{body}.",
        f"{encoded({'alg': 'none'})}.{body}.AA",
        f"{content}.{encoded(mac)}",
        f"{encoded({'alg': 'ES256'})}.{body}.{encoded(bytes(64))}",
        signed(key=own, header={"jwk": own.as_dict(private=False)}),
    ):
        with pytest.raises(TokenRejected):
            verifier().verify(token)


def test_a_remembered_token_is_not_checked_again_and_still_expires(checks):
    now, token = [NOW], signed()
    subject = verifier(lambda: now[0])
    assert subject.verify(token) is subject.verify(token)
    assert len(checks) == 1
    now[0] += 90
    with pytest.raises(TokenRejected, match="expired"):
        subject.verify(token)


def test_the_memory_of_tokens_is_bounded(monkeypatch, checks):
    tokens = [signed(sub=str(n)) for n in range(4)]
    monkeypatch.setattr(verifier_module, "CACHE_CHARS", 3 * len(tokens[0]))
    subject = verifier()
    for token in [*tokens, tokens[3], tokens[0]]:
        subject.verify(token)
    assert len(checks) == 5


def test_damaged_tokens_are_only_ever_rejected():
    rng, subject = random.Random(3), verifier()
    odd = [None, True, 1, -1.5, "", "alg", "ES256", "\ud800", [], ["alg"], [[]], {}, {"alg": []}]
    for _ in range(1500):
        parts = signed(rng.choice(["ES256", "RS256"])).split(".")
        name = rng.choice(["alg", "crit", "b64", "kid", "jwk", "jku", "x5c", "typ"])
        parts[rng.randrange(3)] = rng.choice(
            [
                encoded(rng.choice(odd)),
                encoded({"alg": "ES256", "other": 1, name: rng.choice(odd)}),
                encoded(rng.randbytes(rng.choice([1, 64, 256]))),
                encoded(b"[" * 3000),
                rng.choice(["", "A", "é", "\ud800", "a.b", "a b", "\0"]),
            ]
        )
        with pytest.raises(TokenRejected):
            subject.verify(".".join(parts))


def test_signed_claims_of_any_shape_give_a_sender_or_a_rejection():
    rng, subject = random.Random(4), verifier(issuers=("mp",))
    odd = [True, 0, -1e300, "", " ", ":", "é\n", [], [None, 1, [], {}], {}, {"roles": {"a": 1}}]
    names = [*CLAIMS, "nbf", "iat", "roles", "sources", "ext", "scp", "client_id", "grant_type"]
    accepted = 0
    for _ in range(600):
        try:
            sender = subject.verify(signed(**{n: rng.choice(odd) for n in rng.sample(names, 3)}))
        except TokenRejected:
            continue
        accepted += 1
        assert sender.identity.isascii() and sender.identity.isprintable()
        assert describe(sender.grants)[0].startswith("nothing")
    assert accepted > 100
