"""The `console` section. The environment can set all of it, as RADAR's Helm chart cannot."""

import re
from collections.abc import Mapping

from app.config.document import Section
from app.config.errors import ConfigError
from app.config.server import host_and_port, origin_of
from app.config.settings import ConsoleSettings, OidcSettings
from app.config.values import Value


def read_console(section: Section, environ: Mapping[str, str]) -> ConsoleSettings:
    def value(part: Section, key: str, variable: str) -> Value | None:
        in_file = part.value(key)
        return Value(variable, environ[variable]) if environ.get(variable) else in_file

    address, url = (
        value(section, "address", "CONSOLE_ADDRESS"),
        value(section, "url", "CONSOLE_URL"),
    )
    login = section.section("oidc")
    issuer = value(login, "issuer", "CONSOLE_OIDC_ISSUER")
    client_id = value(login, "clientId", "CONSOLE_OIDC_CLIENT_ID")
    secret = value(login, "clientSecret", "CONSOLE_OIDC_CLIENT_SECRET")
    scope = value(login, "scope", "CONSOLE_OIDC_SCOPE")
    login.close()
    section.close()
    oidc = None
    if issuer or client_id or secret or scope:
        if issuer is None or client_id is None:
            raise ConfigError("console.oidc needs both issuer and clientId")
        issuer.base_url()
        scopes = ["openid", *(scope.text.split() if scope else ["profile"])]
        oidc = OidcSettings(
            issuer.word(),
            client_id.word(),
            secret.text if secret else None,
            " ".join(dict.fromkeys(scopes)),
        )
    origin, prefix = _public_address(url) if url else (None, "")
    return ConsoleSettings(
        host_and_port(address) if address else ConsoleSettings().address, origin, prefix, oidc
    )


def _public_address(value: Value) -> tuple[str, str]:
    url = value.base_url()
    if url.username is not None:
        raise value.error("must not hold credentials")
    if not re.fullmatch(r"(/(?!\.\.?(/|$))[\w.~-]+)*", url.path, re.ASCII):
        raise value.error("must have a path of letters, digits and . _ ~ - between single slashes")
    return origin_of(Value(value.name, f"{url.scheme}://{url.netloc}")), url.path
