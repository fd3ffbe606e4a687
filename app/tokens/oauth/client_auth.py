"""`ms.authentication`: the header with which the client proves who it is."""

import base64
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import msgspec

from app.tokens.dil.master_keys import MasterKeys
from app.tokens.dil.parameters import VARIABLE
from app.tokens.dil.properties import Properties
from app.tokens.errors import BadConfiguration, as_config_error

_SCHEMES = {"basic": "Basic ", "bearer": "Bearer ", "oauth": "OAuth ", "custom": ""}
_ENCODING_KEY = "sluicegate.basic.encoding"


class _Settings(msgspec.Struct):
    method: str
    encryption: str
    header: str = "Authorization"
    token: str | None = None


@dataclass(frozen=True, slots=True)
class ClientAuthentication:
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    # These are all the forms of the secret, which must be kept out of messages.
    secrets: tuple[str, ...] = field(default=(), repr=False)
    username: str = field(default="", repr=False)
    # This is what to try if the provider refuses the client, if anything suggests itself.
    hint: str = ""


def load_client_authentication(
    properties: Properties, master_keys: MasterKeys
) -> ClientAuthentication:
    encoding = properties.choice(_ENCODING_KEY, ("raw", "form"), "raw")
    if not properties.json("ms.authentication", dict[str, Any], "{}"):
        return ClientAuthentication()
    settings = properties.json("ms.authentication", _Settings, "{}")
    method = settings.method.lower()
    if method not in _SCHEMES:
        raise BadConfiguration(f"ms.authentication: method must be {' or '.join(_SCHEMES)}")
    parts = []
    if settings.token is not None:
        with as_config_error("ms.authentication"):
            parts.append(master_keys.decrypt(settings.token))
    else:
        for key in ("source.conn.username", "source.conn.password"):
            with as_config_error(key):
                parts.append(master_keys.decrypt(properties.text(key)))
    credential = ":".join(parts)
    is_template = settings.token is not None and VARIABLE.search(settings.token)
    username = hint = ""
    if settings.encryption.lower() == "base64":
        if is_template:
            raise BadConfiguration("ms.authentication: {{name}} cannot be combined with base64")
        if method == "basic":
            pair = parts if len(parts) == 2 else credential.split(":", 1)
            username = pair[0]
            # DIL sends raw UTF-8. RFC 6749 2.3.1 asks for form encoding, and servers differ.
            encoded = ":".join(quote(part, safe="") for part in pair)
            if encoded != credential:
                other = "form" if encoding == "raw" else "raw"
                hint = f"the credentials hold special characters, so try {_ENCODING_KEY}={other}"
            credential = encoded if encoding == "form" else credential
        credential = base64.b64encode(credential.encode()).decode()
    value = _SCHEMES[method] + credential
    secrets = () if is_template else (*parts, credential, value)
    return ClientAuthentication({settings.header: value}, secrets, username, hint)
