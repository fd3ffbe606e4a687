"""Tries as much of a login to the console as can be tried without a person."""

import re
import secrets
from collections.abc import Iterator
from urllib.parse import parse_qs, urlencode, urlsplit

from authlib.common.urls import add_params_to_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from app.auth.key_fetching import TIMEOUT_S, discover, fetch_keys
from app.auth.signing_keys import KeySetError
from app.check.finding import Fault, Finding, untrusted
from app.client_token import FORM_HEADERS, basic_header
from app.config import ConsoleSettings, OidcSettings, PortalSettings
from app.fetch import FetchError, HttpClient

_PART = "console login"
_MAX_REPLY_BYTES = 256 * 1024
_CLIENT_ERRORS = re.compile(rb'"(invalid_client|unauthorized_client|unsupported_grant_type)"')


def check_login(console: ConsoleSettings) -> Iterator[Finding]:
    client = console.oidc or console.portal
    if client is None or not console.has_login:
        return
    host, port = console.address
    origin = console.origin or f"http://{host.replace('0.0.0.0', '127.0.0.1')}:{port}"
    callback = f"{origin}{console.prefix}/login/callback"
    if isinstance(client, OidcSettings):
        section, setting, server = "console.oidc", "issuer", client.issuer
        hint, untried = "For ManagementPortal, use console.portal instead.", ""
    else:
        section, setting, server = "console.portal", "url", client.url
        hint = "Under Hydra, log in through console.oidc."
        untried = f". It compares the redirect URI only after a login, so register {callback}"
    try:
        fault = _try_login(client, section, callback)
    except (KeySetError, FetchError) as error:
        text = f"{server}: {error}"
        down = Fault.LOGIN_UNAVAILABLE.found(_PART, text, f"{section}.{setting}", hint)
        fault = untrusted(_PART, text) or down
    yield fault or Finding("ok", _PART, f"{server} knows the console's client{untried}")


def _try_login(
    client: OidcSettings | PortalSettings, section: str, callback: str
) -> Finding | None:
    login_url, token_url, keys_url = _endpoints(client)
    http = HttpClient(max_bytes=_MAX_REPLY_BYTES)
    if not fetch_keys(keys_url):
        raise KeySetError("it publishes no usable key")
    invented = secrets.token_urlsafe(48)
    common = {"client_id": client.client_id, "redirect_uri": callback}

    # A server checks the client before the code, so an invented code shows whether it is known.
    form = {"grant_type": "authorization_code", "code": invented, "code_verifier": invented}
    headers = dict(FORM_HEADERS)
    if client.client_secret is not None:
        headers["Authorization"] = basic_header(client.client_id, client.client_secret)
    body = urlencode(form | common).encode()
    reply = http.request("POST", token_url, headers, body, timeout_s=TIMEOUT_S)
    if reply.status == 401 or _CLIENT_ERRORS.search(reply.body):
        text = f"its token endpoint refuses the client with {reply.status}"
        return Fault.LOGIN_CLIENT_REFUSED.found(_PART, text, section)

    query = common | {"response_type": "code", "state": invented, "code_challenge_method": "S256"}
    query["code_challenge"] = create_s256_code_challenge(invented)
    if isinstance(client, OidcSettings):
        query |= {"scope": client.scope, "nonce": invented}
    url = add_params_to_uri(login_url, query)
    reply = http.request("GET", url, {"Accept": "text/html"}, timeout_s=TIMEOUT_S)
    # Some servers refuse with a status, and others by a redirect that names an error.
    errors = parse_qs(urlsplit(reply.headers.get("Location", "")).query).get("error")
    if errors or reply.status >= 400:
        text = f"its login page answers {errors[0][:100] if errors else reply.status}"
        return Fault.LOGIN_REQUEST_REFUSED.found(_PART, text, callback)
    return None


def _endpoints(client: OidcSettings | PortalSettings) -> list[str]:
    if isinstance(client, PortalSettings):
        return [f"{client.url}/oauth/{name}" for name in ("authorize", "token", "token_key")]
    found = discover(client.issuer)
    if not (found.authorization_endpoint and found.token_endpoint):
        raise KeySetError("its OpenID configuration names no authorization or token endpoint")
    return [found.authorization_endpoint, found.token_endpoint, found.jwks_uri]
