"""The `auth` section, and `resourceConfig`, which chooses between its two modes."""

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from msgspec.structs import replace

from app.config.document import Section
from app.config.errors import ConfigError
from app.config.public_keys import public_key_der, signing_algorithms
from app.config.reader import Environ, read_section, read_values
from app.config.rules import RuleReader
from app.config.settings import AuthSettings, ProviderSettings
from app.config.stores import open_pkcs12
from app.config.values import Value

_PORTAL_MODE = "org.radarbase.gateway.inject.ManagementPortalEnhancerFactory"
_HEADER_MODE = "org.radarbase.gateway.inject.EcdsaJwtEnhancerFactory"
_MAX_PROVIDERS = 100


def read_auth(section: Section, resource_config: Value | None, environ: Environ) -> AuthSettings:
    portal = section.value("managementPortalUrl")
    portal_urls = [portal.base_url().geturl() + "/oauth/token_key"] if portal else []
    keys = _listed_keys(section.section("publicKeys"))
    keys += _stored_keys(section.section("keyStore"), environ)
    rule_reader = RuleReader()
    providers = section.sections("providers", _MAX_PROVIDERS)
    settings = read_section(
        section,
        AuthSettings,
        environ,
        project_from_header=_is_header_mode(resource_config),
        static_keys=tuple(dict.fromkeys(keys)),
        rules=rule_reader.read(section),
        providers=tuple(_read_provider(each, rule_reader) for each in providers),
    )
    settings = replace(settings, key_urls=tuple(dict.fromkeys([*portal_urls, *settings.key_urls])))
    _check_issuers(settings)
    if settings.report_only:
        section.warnings.append(
            "auth.reportOnly is set: auth.rules refuse nothing"
            if settings.rules
            else "auth.reportOnly is ignored: it only concerns auth.rules, and there are none"
        )
    if settings.project_from_header:
        section.warnings.append(
            "resourceConfig names EcdsaJwtEnhancerFactory: any valid token is a participant of "
            "whichever project its RADAR-Project header names"
        )
    return settings


def _read_provider(section: Section, rule_reader: RuleReader) -> ProviderSettings:
    rules = rule_reader.read(section)
    stated = read_values(section, ProviderSettings, environ={})
    required = {"issuer": stated.get("issuer"), "audience": stated.get("audiences"), "rules": rules}
    if missing := [key for key, value in required.items() if not value]:
        place = f"in the provider on line {section.line}"
        raise ConfigError(f"{section.name}.{missing[0]} is missing ({place})")
    provider = ProviderSettings(rules=rules, **stated)
    issuer = Value(f"{section.name}.issuer", provider.issuer)
    if provider.keys_url is None and "@" in issuer.base_url().netloc:
        raise issuer.error("must be the iss claim of the tokens, with no credentials")
    return provider


def _check_issuers(settings: AuthSettings) -> None:
    """Refuse settings under which a token could belong to two issuers, or none could be taken."""
    radar_keys = "auth.managementPortalUrl, auth.publicKeyUrls, auth.publicKeys or auth.keyStore"
    if not settings.accepts_radar and not settings.providers:
        raise ConfigError(f"auth needs a source of keys: set auth.providers, {radar_keys}")
    if settings.rules and not settings.accepts_radar:
        raise ConfigError(
            f"{settings.rules[0].name} is for RADAR's tokens, which have no source of keys; "
            f"move it into a provider's rules, or set {radar_keys}"
        )
    places = dict.fromkeys(settings.issuers, "auth.issuer")
    for position, provider in enumerate(settings.providers):
        name = f"auth.providers[{position}]"
        if provider.issuer in places:
            raise ConfigError(f"{name}.issuer is also in {places[provider.issuer]}; keep one")
        places[provider.issuer] = name
        if provider.keys_url in settings.key_urls and not settings.issuers:
            raise ConfigError(
                f"{name}.keysUrl is also a source of RADAR's keys, so it would vouch for any "
                "issuer; remove it there, or set auth.issuer"
            )


def _is_header_mode(value: Value | None) -> bool:
    if value is None:
        return False
    if value.word() not in (_PORTAL_MODE, _HEADER_MODE):
        raise value.error(f"must be {_PORTAL_MODE} or {_HEADER_MODE}")
    return value.word() == _HEADER_MODE


def _listed_keys(section: Section) -> list[bytes]:
    keys = []
    for value in dict.fromkeys(section.values("ecdsa") + section.values("rsa")):
        try:
            keys.append(public_key_der(value.text))
            signing_algorithms(keys[-1])
        except ValueError as error:
            raise value.error(str(error)) from None
    section.close()
    return keys


def _stored_keys(section: Section, environ: Environ) -> list[bytes]:
    path, alias, password = (section.value(key) for key in ("path", "alias", "password"))
    section.close()
    if path is None:
        if alias or password:
            raise ConfigError("auth.keyStore.path is missing")
        return []
    if override := environ.get("AUTH_KEYSTORE_PASSWORD"):
        password = Value("AUTH_KEYSTORE_PASSWORD", override)
    if alias is None:
        raise ConfigError("auth.keyStore.alias is missing")
    if password is None:
        raise ConfigError("auth.keyStore.password is missing; set it or AUTH_KEYSTORE_PASSWORD")
    store = open_pkcs12(path, password)
    # Java's aliases ignore case.
    certificates = {
        entry.friendly_name.decode(errors="replace").lower(): entry.certificate
        for entry in (*store.additional_certs, store.cert)
        if entry and entry.friendly_name
    }
    certificate = certificates.get(alias.word().lower())
    if certificate is None:
        held = ", ".join(sorted(certificates)) or "none with an alias"
        raise alias.error(f"names no certificate in the key store, which has: {held}")
    try:
        key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        signing_algorithms(key)
    except (ValueError, UnsupportedAlgorithm) as error:
        raise alias.error(f"names a key that cannot be used: {error}") from None
    return [key]
