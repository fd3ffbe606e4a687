"""The `console` section."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any

from app.config.addresses import (
    Address,
    host_and_port,
    own_origin,
    own_url,
    url_without_credentials,
)
from app.config.document import Section
from app.config.errors import ConfigError
from app.config.reader import SECRET, Environ, S, Setting, SettingsStruct, missing_keys, read_values
from app.config.values import AMBIGUOUS_NUMBER, Value

_LOOPBACK = ("127.0.0.1", 8091)
_MAX_ENTRIES = 1000
_DURATION = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?([smhdw])")
_UNITS_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 7 * 86_400_000}
#: Stands for the word `never` in `console.expect`. No record is this many milliseconds old.
NEVER = 2**62


def duration_ms(text: str) -> int:
    """Raises ValueError."""
    if not (match := _DURATION.fullmatch(text.strip().lower())):
        raise ValueError("must be a number with the unit s, m, h, d or w, such as 24h")
    if AMBIGUOUS_NUMBER.fullmatch(match[1]):
        raise ValueError("must not have a dot before three digits, which could mark thousands")
    return int(float(match[1]) * _UNITS_MS[match[2]])


def _time_or_never(value: Value) -> int:
    try:
        return NEVER if value.word().lower() == "never" else duration_ms(value.text)
    except ValueError as error:
        raise value.error(f"{error}, or else never") from None


def _base_url(value: Value) -> str:
    return url_without_credentials(value).geturl()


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
    #: None looks where RADAR's issuers and Keycloak put the roles.
    roles_claim: Annotated[
        str | None, Setting("rolesClaim", variable="CONSOLE_OIDC_ROLES_CLAIM")
    ] = None


class PortalSettings(SettingsStruct, frozen=True):
    url: Annotated[str, Setting("url", _base_url, "CONSOLE_PORTAL_URL")]
    client_id: Annotated[str, Setting("clientId", variable="CONSOLE_PORTAL_CLIENT_ID")]
    client_secret: Annotated[
        str,
        Setting("clientSecret", lambda secret: secret.text, "CONSOLE_PORTAL_CLIENT_SECRET"),
        SECRET,
    ]
    #: Where the client gets its token, if Hydra issues them in the portal's place.
    token_url: Annotated[str | None, Setting("tokenUrl", _base_url, "CONSOLE_PORTAL_TOKEN_URL")] = (
        None
    )
    #: Whether staff log in through the portal. `read_console` chooses the default.
    login: Annotated[bool, Setting("login", variable="CONSOLE_PORTAL_LOGIN")] = False


class Expectation(SettingsStruct, frozen=True):
    """How old the newest record may be. The project, the topic and the device are patterns."""

    within_ms: Annotated[int, Setting("within", _time_or_never)]
    project: Annotated[str, Setting("project")] = "*"
    topic: Annotated[str, Setting("topic", Value.topic_pattern)] = "*"
    #: The producer and the model that the roster gives, with a space between them.
    device: Annotated[str, Setting("device")] = "*"


class Recipient(SettingsStruct, frozen=True):
    #: One of Apprise's URLs.
    url: Annotated[str, Setting("url"), SECRET]
    project: Annotated[str, Setting("project")] = "*"
    with_ids: Annotated[bool, Setting("ids")] = False


class ConsoleSettings(SettingsStruct, frozen=True):
    address: Annotated[Address, Setting("address", host_and_port, "CONSOLE_ADDRESS")] = _LOOPBACK
    #: The scheme, host and port of `console.url`, and its path without a trailing slash.
    origin: Annotated[str | None, Setting("url", own_origin, "CONSOLE_URL")] = None
    prefix: Annotated[str, Setting("url", lambda url: own_url(url).path, "CONSOLE_URL")] = ""
    oidc: OidcSettings | None = None
    portal: PortalSettings | None = None
    expect: tuple[Expectation, ...] = ()
    notify: tuple[Recipient, ...] = ()

    @property
    def has_login(self) -> bool:
        return bool(self.oidc or (self.portal and self.portal.login))

    def expected_within_ms(self, project: str, topic: str, device: str) -> int | None:
        """Return the time of the first entry of `expect` that matches, if one does."""
        for each in self.expect:
            pairs = (project, each.project), (topic, each.topic), (device, each.device)
            if all(matches(name, pattern, ignore_case=True) for name, pattern in pairs):
                return each.within_ms
        return None


def matches(name: str, pattern: str, *, ignore_case: bool = False) -> bool:
    """Only `*` and `?` are wildcards. A no-break space, as pasted text has, is a space."""
    if ignore_case:
        name, pattern = name.lower(), pattern.lower()
    return fnmatchcase(name, re.sub(r"\s", " ", pattern).replace("[", "[[]"))


def read_console(section: Section, environ: Environ) -> ConsoleSettings:
    oidc = _read(section.section("oidc"), OidcSettings, environ)
    portal = _read(section.section("portal"), PortalSettings, environ)
    if oidc and _is_portal(oidc, portal):
        # ManagementPortal speaks OAuth2 but not OpenID Connect, so its own login is used.
        if "client_secret" not in oidc:
            raise ConfigError("console.oidc.clientSecret is missing; ManagementPortal needs it")
        client = {name: oidc[name] for name in ("client_id", "client_secret")}
        oidc, portal = {}, portal | client | {"url": oidc["issuer"].rstrip("/"), "login": True}
    if oidc and portal.get("login"):
        raise ConfigError("console.oidc and console.portal.login are two logins; keep one")
    notify = _read_list(section, "notify", Recipient)
    if url := environ.get("CONSOLE_NOTIFY_URL"):
        notify += (Recipient(url.strip()),)
    expect = _read_list(section, "expect", Expectation)
    stated = read_values(section, ConsoleSettings, environ)
    # The portal sends people back only to a registered address, so its login needs `console.url`.
    if portal:
        portal.setdefault("login", "origin" in stated and not oidc and "token_url" not in portal)
    return ConsoleSettings(
        **stated,
        oidc=OidcSettings(**oidc) if oidc else None,
        portal=PortalSettings(**portal) if portal else None,
        expect=expect,
        notify=notify,
    )


def _is_portal(oidc: dict[str, Any], portal: dict[str, Any]) -> bool:
    issuer: str = oidc["issuer"].rstrip("/")
    return issuer == portal.get("url") or issuer.endswith("/managementportal")


def _read_list(section: Section, key: str, declared: type[S]) -> tuple[S, ...]:
    entries = section.sections(key, _MAX_ENTRIES)
    return tuple(declared(**_read(each, declared, {}, is_optional=False)) for each in entries)


def _read(
    section: Section, declared: type[S], environ: Environ, *, is_optional: bool = True
) -> dict[str, Any]:
    """Read a section that must have every setting without a default, unless it has none at all."""
    stated = read_values(section, declared, environ)
    if (stated or not is_optional) and (missing := missing_keys(declared, stated)):
        raise ConfigError(f"{section.name} also needs {' and '.join(missing)}")
    return stated
