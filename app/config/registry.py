"""The `kafka.serialization` section: where the schema registry is, and how to log in to it."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from app.config.document import Section
from app.config.errors import ConfigError
from app.config.properties import HOSTNAME_CHECK, read_properties
from app.config.registry_login import UNUSED_BEARER_PROPERTIES, read_bearer, with_certificates
from app.config.settings import OAuthClient, RegistrySettings
from app.config.values import Value

_PREFIX = "schema.registry."
_TOPIC_STRATEGY = "io.confluent.kafka.serializers.subject.TopicNameStrategy"
_HARMLESS = {"basic.auth.credentials.source", "ssl.protocol", "ssl.enabled.protocols"}
_SECURITY = re.compile(r"(^|\.)(ssl|sasl|auth|bearer|security|proxy|rule)\.")


def read_registry(section: Section, environ: Mapping[str, str]) -> RegistrySettings:
    written = read_properties(section, environ, "KAFKA_SERIALIZATION_")
    addresses = written.pop(_PREFIX + "url", None)
    if addresses is None:
        raise ConfigError(f"{section.name}.{_PREFIX}url is missing")
    # Confluent takes each client property with or without the prefix; the prefixed one wins.
    properties: dict[str, Value] = {}
    for key in sorted(written, key=lambda name: name.startswith(_PREFIX)):
        short = key.removeprefix(_PREFIX)
        if short in properties:
            section.warnings.append(properties[short].ignored(f"{written[key].name} is set"))
        properties[short] = written[key]

    urls, credentials = _urls(addresses)
    if user_info := properties.pop("basic.auth.user.info", None):
        user, colon, password = user_info.text.partition(":")
        if not colon:
            raise user_info.error("must be user:password")
        if credentials not in (None, (user, password)):
            raise user_info.error(f"differs from the credentials in {addresses.name}")
        credentials = (user, password)
    bearer = read_bearer(properties, section.name)
    if bearer and credentials:
        raise ConfigError(f"{section.name} has both a password and bearer.auth settings; keep one")
    settings = with_certificates(RegistrySettings(urls, credentials, bearer=bearer), properties)
    login = bearer.login if bearer else None
    servers = (*urls, login.token_url) if isinstance(login, OAuthClient) else urls
    has_stores = settings.ca_file or settings.ca_pem or settings.client_pem
    if has_stores and not any(url.startswith("https:") for url in servers):
        raise addresses.error("must start with https:// for its stores to have any effect")

    for key, value in properties.items():
        if key.endswith("subject.name.strategy"):
            if value.text != _TOPIC_STRATEGY:
                raise value.error(f"must be {_TOPIC_STRATEGY}")
        elif key == HOSTNAME_CHECK:
            if value.text.lower() != "https":
                raise value.error("must be https: the registry's host name is always checked")
        elif _SECURITY.search(key) and key not in _HARMLESS | UNUSED_BEARER_PROPERTIES:
            raise value.error("cannot be honoured; docs/reference/settings.md lists those that can")
        else:
            section.warnings.append(
                value.ignored("the gateway's registry client has no use for it")
            )
    return settings


def _urls(addresses: Value) -> tuple[tuple[str, ...], tuple[str, str] | None]:
    """The URLs without credentials, which would otherwise show in logs, and those credentials."""
    urls = [item.base_url() for item in addresses.split() or [addresses]]
    logins = {
        (unquote(url.username), unquote(url.password or ""))
        for url in urls
        if url.username is not None
    }
    if len(logins) > 1:
        raise addresses.error("must have the same credentials in every URL")
    bare = (url._replace(netloc=url.netloc.rpartition("@")[2]).geturl() for url in urls)
    return tuple(dict.fromkeys(bare)), next(iter(logins), None)
