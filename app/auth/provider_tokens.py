"""Reads the claims of another provider's tokens. Only that provider's rules give them meaning."""

from dataclasses import replace

from app.auth.claims import (
    Claims,
    accepted_until,
    audiences,
    check_audience,
    check_purpose,
    check_times,
    identity,
    text,
    time_claim,
)
from app.auth.errors import TokenRejected
from app.auth.permissions import Grants
from app.auth.rules import RuleSet
from app.auth.sender import Sender
from app.config import ProviderSettings

#: The client's id in RFC 9068, in Keycloak, Auth0 and Entra 2.0, in Entra 1.0, and in Okta.
_CLIENT_CLAIMS = ("client_id", "azp", "appid", "cid")
_ID_TOKEN_CLAIMS = ("nonce", "at_hash", "c_hash")
_ACCESS_TOKEN_CLAIMS = ("scope", "scp", "client_id", "appid", "cid", "azpacr")


class ProviderTokens:
    def __init__(self, provider: ProviderSettings, leeway_s: float) -> None:
        self._provider = provider
        self._leeway_s = leeway_s
        self._rule_set = RuleSet(provider.rules)
        self._subject_rules = RuleSet([rule for rule in provider.rules if "sub" in rule.when])

    def check(self, claims: Claims, now_epoch_s: float) -> None:
        check_times(claims, self._leeway_s, now_epoch_s)
        check_purpose(claims)
        # Cognito's access tokens have no `aud`. They name the app client instead.
        audience = claims.get("aud", claims.get("client_id"))
        check_audience({"aud": audience}, self._provider.audiences)
        if _is_from_login(claims):
            raise TokenRejected("The token looks like an ID token; send the access token")
        if not (_is_access_token(claims) or self._subject_rules.match(claims).keys):
            raise TokenRejected(
                "The token looks like an ID token; send the access token. If it is a workload's "
                "token, a rule must name its sub"
            )
        # Such a token is meant to be useless without a proof of its key, which we cannot check.
        if "cnf" in claims:
            raise TokenRejected("A token that is bound to a key (cnf) is not a bearer token")

    def holder(self, claims: Claims) -> Sender:
        subject = text(claims.get("sub"))
        client_id = next(filter(None, (text(claims.get(name)) for name in _CLIENT_CLAIMS)), None)
        is_client = client_id is not None and _is_client(claims, client_id)
        return Sender(
            identity(claims, client_id if is_client else subject, is_client=is_client),
            accepted_until(claims, self._leeway_s),
            Grants(user=subject),
            issuer=self._provider.issuer,
            client_id=client_id,
            # Entra calls it `uti`.
            token_id=text(claims.get("jti")) or text(claims.get("uti")),
            issued_at_epoch_s=time_claim(claims, "iat"),
            is_client=is_client,
            is_radar=False,
        )

    def sender(self, claims: Claims) -> Sender:
        # A workload's token, such as a CI job's, cannot be told from a person's ID token. So it
        # gets only what a rule grants to its very subject.
        rule_set = self._rule_set if _is_access_token(claims) else self._subject_rules
        return replace(self.holder(claims), rules=rule_set.match(claims))


def _is_from_login(claims: Claims) -> bool:
    """Whether the token has a claim that marks the ID token of a person's login.

    Before version 25, Keycloak's access tokens had a nonce too. They are told apart by their `typ`.
    """
    return claims.get("typ") != "Bearer" and any(name in claims for name in _ID_TOKEN_CLAIMS)


def _is_access_token(claims: Claims) -> bool:
    """Tell an access token from an ID token, which can have the same audience and roles.

    Auth0 and Entra do not label either kind, so the claims that only one kind has must decide.
    """
    if claims.get("typ") == "Bearer":
        return True
    # An ID token is addressed to the client that asked for it, and an access token to an API.
    is_for_another = "azp" in claims and claims["azp"] not in audiences(claims)
    return is_for_another or any(name in claims for name in _ACCESS_TOKEN_CLAIMS)


def _is_client(claims: Claims, client_id: str) -> bool:
    """Recognise the client credentials grant. It decides the default quota, and grants nothing."""
    subject = claims.get("sub")
    is_keycloak_service = (
        "client_id" in claims
        and claims.get("preferred_username") == f"service-account-{client_id.lower()}"
    )
    # Entra gives a user another `sub` for each application, and an application its object id.
    is_entra_app = "tid" in claims and subject is not None and subject == claims.get("oid")
    return subject in (client_id, f"{client_id}@clients") or is_keycloak_service or is_entra_app
