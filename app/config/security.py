"""How a Kafka client reaches and logs in to the brokers. What cannot be honoured is refused."""

import re

from app.config.errors import ConfigError
from app.config.jaas import parse_jaas
from app.config.properties import HOSTNAME_CHECK
from app.config.stores import translate_stores
from app.config.values import Value

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_WITH_PASSWORD = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_OAUTH_LOGIN = [
    f"sasl.oauthbearer.{n}" for n in ("token.endpoint.url", "client.id", "client.secret")
]
_BROKER = re.compile(r"(?:(\w+)://)?((?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::([0-9]{1,5}))?)")


def translate_security(
    section: str, properties: dict[str, Value], warnings: list[str]
) -> dict[str, Value]:
    stated = properties.get("security.protocol")
    protocol = stated.word().upper() if stated else "PLAINTEXT"
    if stated and protocol not in _PROTOCOLS:
        raise stated.error(f"must be one of {', '.join(_PROTOCOLS)}")
    if "bootstrap.servers" not in properties:
        raise ConfigError(f"{section}.bootstrap.servers is missing")

    result = {}
    for key, value in properties.items():
        layer = key.partition(".")[0].upper()
        if layer not in ("SSL", "SASL") or layer in protocol:
            result[key] = value
        elif stated:
            # The Helm chart supplies credentials whichever protocol is chosen.
            warnings.append(value.ignored(f"{stated.name} is {protocol}"))
        else:
            raise value.error(f"has no effect until {section}.security.protocol includes {layer}")
    result["security.protocol"] = Value(f"{section}.security.protocol", protocol)
    result["bootstrap.servers"] = _brokers(result["bootstrap.servers"], protocol)
    if check := result.get(HOSTNAME_CHECK):
        if check.text.lower() not in ("https", "none", ""):
            raise check.error("must be https, or empty to skip the check of the host name")
        result[HOSTNAME_CHECK] = Value(check.name, check.text.lower() or "none")
    if "SASL" in protocol:
        _translate_login(section, result)
    translate_stores(result)
    return result


def _brokers(value: Value, protocol: str) -> Value:
    addresses = []
    for item in value.split() or [value]:
        match = _BROKER.fullmatch(item.text)
        if not match or not 0 < int(match[3] or 9092) < 65536:
            raise value.error("must be host:port, or several with commas between them")
        # Java ignores a listener's name here, while librdkafka skips a broker whose name differs.
        if any(
            part in (match[1] or "").upper() and part not in protocol for part in ("SSL", "SASL")
        ):
            raise value.error(f"names a secured listener, but security.protocol is {protocol}")
        addresses.append(match[2])
    return Value(value.name, ",".join(addresses))


def _translate_login(section: str, properties: dict[str, Value]) -> None:
    choices = f"{', '.join(_WITH_PASSWORD)} or OAUTHBEARER"
    stated = properties.get("sasl.mechanism")
    if stated is None:
        raise ConfigError(f"{section}.sasl.mechanism is missing; choose {choices}")
    mechanism = stated.word().upper()
    properties["sasl.mechanism"] = Value(stated.name, mechanism)
    if jaas := properties.pop("sasl.jaas.config", None):
        for name, text in parse_jaas(jaas).items():
            if other := properties.get(name):
                raise jaas.conflict(other)
            properties[name] = Value(jaas.name, text)
    if mechanism in _WITH_PASSWORD:
        user, secret = properties.get("sasl.username"), properties.get("sasl.password")
        if (given := user or secret) and not (user and secret):
            raise given.error(f"is set without sasl.{'password' if user else 'username'}")
        if jaas and not given:
            raise jaas.error(f"is for OAUTHBEARER, but {stated.name} is {mechanism}")
        if not given:
            raise ConfigError(f"{section}.sasl.jaas.config is missing; {mechanism} needs a login")
    elif mechanism != "OAUTHBEARER":
        raise stated.error(f"must be {choices}; Kerberos is not supported")
    elif {"sasl.oauthbearer.method", "enable.sasl.oauthbearer.unsecure.jwt"}.isdisjoint(properties):
        # Java's settings name no method, since the callback handler's class implies it.
        # librdkafka calls the same client credentials grant `oidc`.
        if missing := [name for name in _OAUTH_LOGIN if name not in properties]:
            raise stated.error(f"OAUTHBEARER needs {missing[0]}, or its option in sasl.jaas.config")
        # Java also takes a file: URL here, which librdkafka cannot use. This refuses one.
        properties["sasl.oauthbearer.token.endpoint.url"].url()
        properties["sasl.oauthbearer.method"] = Value(stated.name, "oidc")
