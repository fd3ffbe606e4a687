"""Builds the token request that a job describes. No I/O."""

import base64
import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote_plus, urlsplit

import msgspec
import requests
from authlib.common.urls import add_params_to_qs
from requests.structures import CaseInsensitiveDict

from app.tokens.dil.master_keys import Keyring
from app.tokens.dil.parameters import VARIABLE, Variables, load_parameters
from app.tokens.dil.properties import Properties
from app.tokens.documents import as_text, fold, is_scalar, map_strings, strings_in, walk
from app.tokens.errors import BadConfiguration, blaming
from app.tokens.redaction import DISTINCTIVE_LENGTH

FORM = "application/x-www-form-urlencoded"
_METHODS = ("POST", "PUT", "GET", "GET_XE", "DELETE")
_SCHEMES = {"basic": "Basic ", "bearer": "Bearer ", "oauth": "OAuth ", "custom": ""}
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_QUERY_REFRESH_TOKEN = re.compile(r"(?<=[?&])(refresh[_-]?token)=([^&#]*)", re.IGNORECASE)
_NEVER_SECRET = {"granttype", "scope", "action", "contenttype", "accept"}


class _Authentication(msgspec.Struct):
    method: str
    encryption: str
    header: str = "Authorization"
    token: str | None = None


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    body: bytes | None = field(repr=False)
    # Scheme, host and port: the only part of the URL that cannot hold a secret.
    origin: str
    secrets: frozenset[str] = field(repr=False)


@dataclass(frozen=True, slots=True)
class RequestTemplate:
    method: str
    uri: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    parameters: dict[str, Any] = field(repr=False)
    credentials: frozenset[str] = field(repr=False)
    refresh_parameter: str

    @property
    def refresh_token(self) -> str | None:
        """The job's own refresh token: None if it sends none, empty if it relies on the store."""
        for value in walk(self.parameters):
            for name, item in value.items() if isinstance(value, dict) else ():
                if fold(name) == fold(self.refresh_parameter) and is_scalar(item):
                    return as_text(item)
        return None

    @property
    def single_use(self) -> bool:
        """Whether sending the request twice may cost the grant."""
        return self.refresh_token is not None or self.grant_type == "authorization_code"

    @property
    def grant_type(self) -> Any:
        return self.parameters.get("grant_type")

    def parameters_with(self, refresh_token: str | None) -> dict[str, Any]:
        """The parameters with a later refresh token, also where `{{name}}` has copied it."""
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
        with blaming("ms.source.uri"):
            url = variables.fill(self.uri, str if self.method == "GET_XE" else quote_plus)
        with blaming("ms.http.request.headers or ms.authentication"):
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
        with blaming("ms.source.uri"):
            url, origin = _checked_url(url)
        named = [*parameters.items(), *headers.items(), *parse_qsl(urlsplit(url).query)]
        secrets = strings_in([item for name, item in named if fold(name) not in _NEVER_SECRET])
        method = self.method.removesuffix("_XE")
        return Request(method, url, headers, body, origin, self.credentials.union(secrets))


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def load_request(
    properties: Properties, keyring: Keyring, overrides: Mapping[str, str], *, reads_own_token: bool
) -> RequestTemplate:
    uri = properties.required("ms.source.uri").partition("#")[0]
    method = properties.choice("ms.http.request.method", _METHODS)
    parameters = load_parameters(properties, keyring, overrides)
    refresh_parameter = properties.text("sluicegate.refresh.token.parameter")
    # A refresh token in the URI's query must become a parameter, or it could not be replaced.
    if not refresh_parameter and (match := _QUERY_REFRESH_TOKEN.search(uri)):
        if variable := VARIABLE.fullmatch(match[2]):
            refresh_parameter = variable[1]
        else:
            parameters[match[1]] = dict(parse_qsl(match[0])).get(match[1], "")
            uri = f"{uri[: match.start(2)]}{{{{{match[1]}}}}}{uri[match.end(2) :]}"
    if reads_own_token:
        parameters.setdefault("refresh_token", "")

    # GitHub answers with a form unless it is asked for JSON.
    headers = CaseInsensitiveDict({"Accept": "application/json"})
    if method in ("POST", "PUT"):
        # DIL's label for a JSON body, which the job's provider is known to accept.
        headers["Content-Type"] = "text/plain; charset=UTF-8"
    given = properties.json("ms.http.request.headers", dict[str, str], "{}")
    with blaming("ms.http.request.headers"):
        headers.update({name: keyring.reveal(value) for name, value in given.items()})
    authorization, credentials = _authentication(properties, keyring)
    headers.update(authorization)
    template = RequestTemplate(
        method,
        uri,
        dict(headers),
        parameters,
        frozenset(filter(None, [*credentials, *keyring.revealed.values()])),
        refresh_parameter or "refresh_token",
    )
    template.build()
    if template.refresh_token is None and (
        refresh_parameter or template.grant_type == "refresh_token"
    ):
        raise BadConfiguration(
            f"ms.parameters: has no {template.refresh_parameter}, so a rotated token could not be "
            "sent; name the parameter that holds it in sluicegate.refresh.token.parameter"
        )
    return template


def _authentication(properties: Properties, keyring: Keyring) -> tuple[dict[str, str], list[str]]:
    """The header, and each form of its secret."""
    if not properties.json("ms.authentication", dict[str, Any], "{}"):
        return {}, []
    settings = properties.json("ms.authentication", _Authentication, "{}")
    if settings.method.lower() not in _SCHEMES:
        raise BadConfiguration(f"ms.authentication: method must be {' or '.join(_SCHEMES)}")
    parts = []
    if settings.token is not None:
        with blaming("ms.authentication"):
            parts.append(keyring.reveal(settings.token))
    else:
        for key in ("source.conn.username", "source.conn.password"):
            with blaming(key):
                parts.append(keyring.reveal(properties.text(key)))
    credential = ":".join(parts)
    if settings.encryption.lower() == "base64":
        if settings.token and VARIABLE.search(settings.token):
            raise BadConfiguration("ms.authentication: {{name}} cannot be combined with base64")
        # Raw UTF-8, as DIL sends it. authlib's own Basic would percent-encode or use Latin-1.
        credential = base64.b64encode(credential.encode()).decode()
    value = _SCHEMES[settings.method.lower()] + credential
    is_template = settings.token is not None and VARIABLE.search(settings.token)
    return {settings.header: value}, [] if is_template else [*parts, credential, value]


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


def _checked_url(url: str) -> tuple[str, str]:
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
    if not host or not (parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(host))):
        raise ValueError("must start with https:// (http:// is allowed for loopback only)")
    return parts.geturl(), f"{parts.scheme}://{parts.netloc}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
