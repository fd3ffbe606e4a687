"""The `console` section."""

from typing import Annotated

from app.config.addresses import Address, host_and_port, own_origin, own_url
from app.config.document import Section
from app.config.errors import ConfigError
from app.config.reader import SECRET, Environ, Setting, SettingsStruct, read_section, read_values
from app.config.values import Value

_LOOPBACK = ("127.0.0.1", 8091)


def _issuer_url(value: Value) -> str:
    """Check the URL but keep its trailing slash, as the provider's tokens have it."""
    value.base_url()
    return value.word()


def _scope(value: Value) -> str:
    return " ".join(dict.fromkeys(["openid", *value.text.split()]))


class OidcSettings(SettingsStruct, frozen=True):
    issuer: Annotated[str, Setting("issuer", _issuer_url, "CONSOLE_OIDC_ISSUER")]
    client_id: Annotated[str, Setting("clientId", variable="CONSOLE_OIDC_CLIENT_ID")]
    #: None for a public client. Spaces around it are kept.
    client_secret: Annotated[
        str | None,
        Setting("clientSecret", lambda secret: secret.text, "CONSOLE_OIDC_CLIENT_SECRET"),
        SECRET,
    ] = None
    scope: Annotated[str, Setting("scope", _scope, "CONSOLE_OIDC_SCOPE")] = "openid profile"


class ConsoleSettings(SettingsStruct, frozen=True):
    address: Annotated[Address, Setting("address", host_and_port, "CONSOLE_ADDRESS")] = _LOOPBACK
    #: The scheme, host and port of `console.url`, and its path without a trailing slash.
    origin: Annotated[str | None, Setting("url", own_origin, "CONSOLE_URL")] = None
    prefix: Annotated[str, Setting("url", lambda url: own_url(url).path, "CONSOLE_URL")] = ""
    oidc: OidcSettings | None = None


def read_console(section: Section, environ: Environ) -> ConsoleSettings:
    login = read_values(section.section("oidc"), OidcSettings, environ)
    if login and not ("issuer" in login and "client_id" in login):
        raise ConfigError("console.oidc needs both issuer and clientId")
    oidc = OidcSettings(**login) if login else None
    return read_section(section, ConsoleSettings, environ, oidc=oidc)
