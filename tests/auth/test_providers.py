"""Other providers' tokens. The shapes follow Auth0's and Microsoft's references of their claims."""

import time

import pytest

from app.auth import Forbidden, KeysUnavailable, TokenRejected, Verifier
from app.config import AccessRule, AuthSettings, ProviderSettings, public_key_der
from app.demo.issuer import Issuer

TENANT = "aaaabbbb-0000-cccc-1111-dddd2222eeee"
API_ID = "00001111-aaaa-2222-bbbb-3333cccc4444"
AUTH0 = {"iss": "https://shop.eu.auth0.com/", "aud": "https://shop.example/api"}
AUTH0_USER = AUTH0 | {
    "aud": [AUTH0["aud"], "https://shop.eu.auth0.com/userinfo"],
    "sub": "auth0|123456",
    "azp": "app",
    "scope": "openid write:orders",
    "https://shop.example/roles": ["clerk"],
    "https://shop.example/app.meta": {"plan": "gold"},
}
AUTH0_MACHINE = AUTH0 | {
    "sub": "app@clients",
    "azp": "app",
    "gty": "client-credentials",
    "permissions": ["write:orders"],
}
AUTH0_RFC_9068 = AUTH0 | {"sub": "app@clients", "client_id": "app", "jti": "t", "scope": "a b"}
ENTRA = {
    "iss": f"https://login.microsoftonline.com/{TENANT}/v2.0",
    "aud": API_ID,
    "tid": TENANT,
    "oid": "object",
    "sub": "pairwise",
    "uti": "t",
    "ver": "2.0",
    "roles": ["Orders.Write"],
}
ENTRA_USER = ENTRA | {"azp": "app", "azpacr": "0", "scp": "Files.Read Orders.Write"}
ENTRA_APP = ENTRA | {"azp": API_ID, "azpacr": "1", "sub": "object"}
ENTRA_1_APP = ENTRA | {
    "iss": f"https://sts.windows.net/{TENANT}/",
    "aud": f"api://{API_ID}",
    "appid": "app",
    "appidacr": "1",
    "sub": "object",
    "ver": "1.0",
}
RADAR_CLAIMS = {
    "scope": "MEASUREMENT.CREATE",
    "grant_type": "client_credentials",
    "roles": ["ROLE_SYS_ADMIN", "p:ROLE_PARTICIPANT", "p:ROLE_PROJECT_ADMIN"],
    "sources": ["s-1"],
}


@pytest.fixture(scope="module")
def signer():
    with Issuer() as issuer:
        yield issuer


def provider(signer, shape, when=None):
    audience = shape["aud"] if isinstance(shape["aud"], str) else shape["aud"][0]
    rules = (AccessRule("rule", when or {}, ("orders",)),)
    return ProviderSettings(shape["iss"], (audience,), rules, f"{signer.url}/.well-known/jwks.json")


def token(signer, shape, **changes):
    return signer.sign({"exp": time.time() + 600} | shape | changes)


def verified(signer, shape, when=None, **changes):
    verifier = Verifier(AuthSettings(providers=(provider(signer, shape, when),)))
    return verifier.verify(token(signer, shape, **changes))


@pytest.mark.parametrize(
    ("shape", "when", "client_id", "is_client"),
    [
        (AUTH0_USER, {"scope": "write:orders"}, "app", False),
        (AUTH0_USER, {"https://shop.example/roles": "clerk"}, "app", False),
        (AUTH0_USER, {"https://shop.example/app.meta.plan": "gold"}, "app", False),
        (AUTH0_MACHINE, {"permissions": "write:orders"}, "app", True),
        (AUTH0_RFC_9068, {"client_id": "app", "scope": "b"}, "app", True),
        (ENTRA_USER, {"scp": "Orders.Write", "tid": TENANT}, "app", False),
        (ENTRA_APP, {"roles": "Orders.Write"}, API_ID, True),
        (ENTRA_1_APP, {"appid": "app"}, "app", True),
    ],
)
def test_each_shape_of_access_token_meets_its_rule(signer, shape, when, client_id, is_client):
    sender = verified(signer, shape, when)

    assert (sender.client_id, sender.is_client, sender.is_radar) == (client_id, is_client, False)
    sender.require_key("orders", None)
    with pytest.raises(Forbidden):
        sender.require_topic("payments")
    with pytest.raises(Forbidden):
        verified(signer, shape, dict.fromkeys(when, "other")).require_topic("orders")


@pytest.mark.parametrize(
    ("shape", "changes", "reason"),
    [
        (ENTRA, {}, "ID token"),
        (ENTRA, {"nonce": "n"}, "ID token"),
        (AUTH0, {"sub": "auth0|1", "azp": AUTH0["aud"], "sid": "s"}, "ID token"),
        (AUTH0_USER, {"at_hash": "h"}, "ID token"),
        (AUTH0_USER, {"typ": "ID"}, "ID token"),
        (AUTH0_USER, {"token_use": "id"}, "ID token"),
        (AUTH0_USER, {"typ": "Refresh"}, "refresh token"),
        (AUTH0_USER, {"typ": "Offline"}, "refresh token"),
        (AUTH0_USER, {"cnf": {"jkt": "k"}}, "bound to a key"),
        (AUTH0_USER, {"aud": "res_gateway"}, "audience"),
        (AUTH0_USER, {"aud": None}, "audience"),
        (AUTH0_USER, {"exp": 1}, "expired"),
        (AUTH0_USER, {"exp": None}, "no exp"),
        (AUTH0_USER, {"iss": AUTH0["iss"].rstrip("/")}, "issuer"),
        (AUTH0_USER, {"iss": [AUTH0["iss"]]}, "issuer"),
        (AUTH0_USER, {"iss": None}, "issuer"),
        (ENTRA_USER, {"iss": ENTRA["iss"].replace("aaaa", "ffff")}, "issuer"),
    ],
)
def test_what_is_not_an_access_token_for_us_is_refused(signer, shape, changes, reason):
    with pytest.raises(TokenRejected, match=reason):
        verified(signer, shape, **changes)


def test_radars_claims_give_a_providers_token_nothing(signer):
    sender = verified(signer, AUTH0_USER, {"scope": "write:orders"}, **RADAR_CLAIMS)

    assert not (sender.is_system_admin or sender.is_client or sender.staff_projects)
    assert (sender.default_project, sender.sources) == (None, frozenset())
    with pytest.raises(Forbidden):
        sender.require_key("orders", {"projectId": "p", "userId": sender.user})


def test_keys_vouch_only_for_their_own_issuer_also_when_radar_names_none(signer):
    radar = Issuer()
    with Issuer() as other:
        providers = (provider(signer, AUTH0_USER), provider(other, ENTRA_USER))
        settings = AuthSettings(
            static_keys=(public_key_der(radar.public_pem),), providers=providers
        )
        verifier = Verifier(settings)
        as_radar = {"aud": "res_gateway", **RADAR_CLAIMS}
        own = {signer: AUTH0_USER, other: ENTRA_USER, radar: as_radar}
        # The second round meets a cache that holds each issuer's genuine token.
        for _ in range(2):
            for key, shape in ((key, shape) for key in own for shape in own.values()):
                if shape is own[key]:
                    assert verifier.verify(token(key, shape)).is_radar == (key is radar)
                    continue
                for expiry in (time.time() + 600, 1):
                    with pytest.raises(TokenRejected) as caught:
                        verifier.verify(token(key, shape, exp=expiry))
                    assert caught.value.sender is None


def test_one_providers_outage_is_503_for_its_own_tokens_only(signer):
    with Issuer() as down:
        providers = (provider(signer, AUTH0_USER), provider(down, ENTRA_USER))
        verifier = Verifier(AuthSettings(providers=providers))
        down.stop()
        with pytest.raises(KeysUnavailable):
            verifier.verify(token(down, ENTRA_USER))
        with pytest.raises(TokenRejected):
            verifier.verify(token(down, AUTH0_USER))
        assert verifier.verify(token(signer, AUTH0_USER)).user == "auth0|123456"


def test_the_holder_of_an_expired_token_may_write_nothing(signer):
    with pytest.raises(TokenRejected) as caught:
        verified(signer, AUTH0_USER, exp=1)

    assert caught.value.sender.user == "auth0|123456"
    with pytest.raises(Forbidden):
        caught.value.sender.require_topic("orders")
