"""Builds the token request that a job describes. No I/O."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote_plus, urlsplit

import requests
from authlib.common.urls import add_params_to_qs
from authlib.oauth2.rfc7009 import prepare_revoke_token_request
from requests.structures import CaseInsensitiveDict

from app.tokens.dil.master_keys import MasterKeys
from app.tokens.dil.parameters import VARIABLE, Variables, load_parameters
from app.tokens.dil.properties import Properties
from app.tokens.documents import as_text, fold, is_scalar, map_strings, member, strings_in, walk
from app.tokens.errors import BadConfiguration, as_config_error
from app.tokens.oauth.assertions import JWT_BEARER, Signer, load_signer
from app.tokens.oauth.client_auth import ClientAuthentication, load_client_authentication
from app.tokens.redaction import DISTINCTIVE_LENGTH

FORM = "application/x-www-form-urlencoded"
_METHODS = ("POST", "PUT", "GET", "GET_XE", "DELETE")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_QUERY_REFRESH_TOKEN = re.compile(r"(?<=[?&])(refresh[_-]?token)=([^&#]*)", re.IGNORECASE)
_NEVER_SECRET = {"granttype", "scope", "action", "contenttype", "accept"}


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    body: bytes | None = field(repr=False)
    # The scheme, host and port are the only part of the URL that cannot hold a secret.
    origin: str
    secrets: frozenset[str] = field(repr=False)


@dataclass(frozen=True, repr=False)
class RequestTemplate:
    method: str
    uri: str
    headers: dict[str, str]
    parameters: dict[str, Any]
    credentials: frozenset[str]
    refresh_parameter: str
    authentication: ClientAuthentication
    signer: Signer | None = None

    @cached_property
    def refresh_token(self) -> str | None:
        """The job's own refresh token: None if it sends none, empty if it relies on the state."""
        wanted = fold(self.refresh_parameter)
        for value in walk(self.parameters):
            for name, item in value.items() if isinstance(value, dict) else ():
                if fold(name) == wanted and is_scalar(item):
                    return as_text(item)
        return None

    @cached_property
    def code(self) -> str | None:
        """The job's authorization code, if that is its grant type."""
        return self.field("code") if self.field("grant_type") == "authorization_code" else None

    @property
    def needs_grant(self) -> bool:
        """Whether the request holds a value that may work only once."""
        return self.refresh_token is not None or self.code is not None

    @property
    def client_id(self) -> str:
        return self.field("client_id") or self.authentication.username

    @property
    def identity(self) -> tuple[object, ...]:
        """This changes with the URI or the credentials in the job, but not with rotation."""
        signer = [self.signer] if self.signer else []
        return self.method, self.uri, self.headers, self.parameters, *signer

    def field(self, name: str) -> str:
        """Return a field of the request, whether it is in the URI's query or a parameter."""
        if value := dict(parse_qsl(self.uri.partition("?")[2])).get(name):
            return Variables(self.parameters).fill(value, secret=True)
        value = member(self.parameters, name)
        return as_text(value) if is_scalar(value) else ""

    def for_refresh(self) -> "RequestTemplate":
        """Turn the request for an authorization code into the one for its refresh token."""
        dropped = dict.fromkeys(("code", "redirect_uri", "code_verifier", "state"))
        return self.with_fields(
            dropped | {"grant_type": "refresh_token", self.refresh_parameter: ""}
        )

    def for_code(self, code: str, redirect_uri: str, code_verifier: str) -> "RequestTemplate":
        """Turn the request into one that redeems a code, with the client's fields unchanged."""
        dropped = dict.fromkeys(("refresh_token", self.refresh_parameter, "scope"))
        added = {"code": code, "redirect_uri": redirect_uri, "code_verifier": code_verifier}
        return self.with_fields(dropped | {"grant_type": "authorization_code"} | added)

    def signed(self) -> "RequestTemplate":
        """Add new assertions. A provider accepts each only once, so call this for each request."""
        if self.signer is None:
            return self
        return self.with_fields(self.signer.grant_fields() | self.signer.client_fields())

    def revocation(self, uri: str, token: str, kind: str, audience: str) -> Request:
        """Build an RFC 7009 request, in which the client proves itself as it does for tokens."""
        client = {name: self.field(name) for name in ("client_id", "client_secret")}
        client |= self.signer.client_fields(audience) if self.signer else {}
        fields = _form({name: value for name, value in client.items() if value})
        usual = self.build()
        body, headers = prepare_revoke_token_request(
            token, kind, fields, CaseInsensitiveDict(usual.headers)
        )
        secrets = usual.secrets.union([token], filter(None, client.values()))
        url, origin = checked_url(uri)
        return Request("POST", url, dict(headers), body.encode(), origin, secrets)

    def with_fields(self, changes: Mapping[str, str | None]) -> "RequestTemplate":
        """Set fields, or remove those given as None. New ones go where `grant_type` is."""
        base, _, query = self.uri.partition("?")
        pairs = [(pair.partition("=")[0], pair) for pair in query.split("&") if pair]
        changed = set(map(fold, changes))
        kept = [pair for name, pair in pairs if fold(name) not in changed]
        changed.update(
            fold(variable)
            for _, pair in pairs
            if pair not in kept
            for variable in VARIABLE.findall(pair)
        )
        added = {name: value for name, value in changes.items() if value is not None}
        if any(name == "grant_type" for name, _ in pairs):
            kept += (f"{name}={{{{{name}}}}}" for name in added)
        parameters = {
            name: value for name, value in self.parameters.items() if fold(name) not in changed
        }
        uri = f"{base}?{'&'.join(kept)}" if kept else base
        return replace(self, uri=uri, parameters=parameters | added)

    def parameters_with(self, refresh_token: str | None) -> dict[str, Any]:
        """Put a later refresh token in the parameters, also where `{{name}}` has copied it."""
        if refresh_token is None:
            return self.parameters
        own = self.refresh_token or ""

        def renewed(text: str) -> str:
            is_copy = own and (text == own or len(own) >= DISTINCTIVE_LENGTH)
            return text.replace(own, refresh_token) if is_copy else text

        copies = map_strings(self.parameters, renewed)
        return dict(_with_member(copies, fold(self.refresh_parameter), refresh_token))

    def build(self, refresh_token: str | None = None) -> Request:
        parameters = self.parameters_with(refresh_token)
        variables = Variables(parameters)
        with as_config_error("ms.source.uri"):
            url = variables.fill(self.uri, str if self.method == "GET_XE" else quote_plus)
        with as_config_error("ms.http.request.headers or ms.authentication"):
            headers = {
                name: _header(name, variables.fill(value, secret=value in self.credentials))
                for name, value in self.headers.items()
            }
        remaining = {name: item for name, item in parameters.items() if name not in variables.used}
        body = None
        if self.method in ("POST", "PUT"):
            is_form = media_type(CaseInsensitiveDict(headers)["Content-Type"]) == FORM
            body = (_form(remaining) if is_form else as_text(remaining)).encode()
        elif self.method != "DELETE":
            query = _form({k: v for k, v in remaining.items() if not k.startswith("tmp")})
            url += ("&" if "?" in url else "?") + query if query else ""
        with as_config_error("ms.source.uri"):
            url, origin = checked_url(url)
        named = [*parameters.items(), *headers.items(), *parse_qsl(urlsplit(url).query)]
        secrets = strings_in([item for name, item in named if fold(name) not in _NEVER_SECRET])
        method = self.method.removesuffix("_XE")
        return Request(method, url, headers, body, origin, self.credentials.union(secrets))


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def load_request(
    properties: Properties,
    master_keys: MasterKeys,
    overrides: Mapping[str, str],
    *,
    relies_on_state: bool,
) -> RequestTemplate:
    """With `relies_on_state`, a job that names no refresh token has an empty one."""
    uri = properties.required("ms.source.uri").partition("#")[0]
    method = properties.choice("ms.http.request.method", _METHODS)
    parameters = load_parameters(properties, master_keys, overrides)
    refresh_parameter = properties.text("sluicegate.refresh.token.parameter")
    # A refresh token in the URI's query must become a parameter, or it could not be replaced.
    if not refresh_parameter and (match := _QUERY_REFRESH_TOKEN.search(uri)):
        if variable := VARIABLE.fullmatch(match[2]):
            refresh_parameter = variable[1]
        else:
            parameters[match[1]] = dict(parse_qsl(match[0])).get(match[1], "")
            uri = f"{uri[: match.start(2)]}{{{{{match[1]}}}}}{uri[match.end(2) :]}"
    if relies_on_state:
        parameters.setdefault(refresh_parameter or "refresh_token", "")

    # GitHub answers with a form unless it is asked for JSON.
    headers = CaseInsensitiveDict({"Accept": "application/json"})
    if method in ("POST", "PUT"):
        # DIL labels a JSON body like this, so the job's provider is known to accept it.
        headers["Content-Type"] = "text/plain; charset=UTF-8"
    given = properties.json("ms.http.request.headers", dict[str, str], "{}")
    with as_config_error("ms.http.request.headers"):
        headers.update({name: master_keys.decrypt(value) for name, value in given.items()})
    authentication = load_client_authentication(properties, master_keys)
    headers.update(authentication.headers)
    template = RequestTemplate(
        method,
        uri,
        dict(headers),
        parameters,
        frozenset(filter(None, [*authentication.secrets, *master_keys.decrypted.values()])),
        refresh_parameter or "refresh_token",
        authentication,
    )
    grant_type = template.field("grant_type")
    if template.code == "":
        raise BadConfiguration("ms.parameters: has no code; token-authorize can get one for you")
    if template.code and template.refresh_token is not None:
        # The code starts the grant, so a refresh token beside it is not one of ours.
        template = template.with_fields({template.refresh_parameter: None})
    if not template.needs_grant and (refresh_parameter or grant_type == "refresh_token"):
        raise BadConfiguration(
            f"ms.parameters: has no {template.refresh_parameter}, so a rotated token could not be "
            "sent; name the parameter that holds it in sluicegate.refresh.token.parameter"
        )
    signer = load_signer(
        properties,
        master_keys,
        token_url=lambda: template.build().url.partition("?")[0],
        client_id=template.client_id,
        scope=template.field("scope"),
        signs_grant=grant_type == JWT_BEARER and not template.field("assertion"),
    )
    return replace(template, signer=signer) if signer else template


def _with_member(value: Any, folded_name: str, text: str) -> Any:
    if isinstance(value, list):
        return [_with_member(item, folded_name, text) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: text if fold(name) == folded_name else _with_member(item, folded_name, text)
        for name, item in value.items()
    }


def _header(name: str, value: str) -> str:
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError("a header's name holds a character that HTTP forbids")
    if not (value.isascii() and value.isprintable()):
        raise ValueError(f"the value of {name} must be printable ASCII on one line")
    return value.strip()


def _form(parameters: Mapping[str, Any]) -> str:
    for name, value in parameters.items():
        if not is_scalar(value):
            raise BadConfiguration(f"ms.parameters: {name}: only a JSON body can carry this type")
    return str(add_params_to_qs("", [(name, as_text(item)) for name, item in parameters.items()]))


@lru_cache(maxsize=16)
def checked_url(url: str) -> tuple[str, str]:
    """Return the URL as it will be sent, and its origin. Raises ValueError."""
    # Judge the URL as requests will send it, since parsers disagree about odd ones.
    prepared = requests.PreparedRequest()
    try:
        prepared.prepare_url(url, None)
        parts = urlsplit(prepared.url or "")
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError:
        raise ValueError("is not a valid URL that starts with https://") from None
    if "@" in parts.netloc:
        raise ValueError("must not hold a user name; use ms.authentication")
    if not host or not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(host))):
        raise ValueError("must start with https:// (http:// is allowed for loopback only)")
    return parts.geturl(), f"{parts.scheme}://{parts.netloc}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
