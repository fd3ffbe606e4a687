"""Client properties from the file and the environment, under one name for each setting."""

import re
from collections.abc import Iterable, Mapping

from app.config.document import Section
from app.config.values import Value

HOSTNAME_CHECK = "ssl.endpoint.identification.algorithm"

#: With one name for each setting, no spelling can slip past a check or lose to a default.
_ALIASES = {
    "metadata.broker.list": "bootstrap.servers",
    "request.required.acks": "acks",
    "message.timeout.ms": "delivery.timeout.ms",
    "message.send.max.retries": "retries",
    "queue.buffering.max.ms": "linger.ms",
    "max.in.flight": "max.in.flight.requests.per.connection",
    "compression.codec": "compression.type",
    "sasl.mechanisms": "sasl.mechanism",
    "sasl.oauthbearer.client.credentials.client.id": "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.credentials.client.secret": "sasl.oauthbearer.client.secret",
    "max.request.size": "message.max.bytes",
    "send.buffer.bytes": "socket.send.buffer.bytes",
    "receive.buffer.bytes": "socket.receive.buffer.bytes",
}
#: librdkafka drops `topic.` from the front of a name, except where it is part of the name.
_TOPIC_PREFIX = re.compile(r"^(topic\.(?!metadata\.|blacklist$))+")


def read_properties(section: Section, environ: Mapping[str, str], prefix: str) -> dict[str, Value]:
    """The section's properties, overridden by the variables that start with `prefix`."""
    variables = (
        (name[len(prefix) :].replace("_", "."), Value(name, text))
        for name, text in sorted(environ.items())
        if name.upper().startswith(prefix)
    )
    return _normalized(section.properties()) | _normalized(variables)


def _normalized(entries: Iterable[tuple[str, Value]]) -> dict[str, Value]:
    properties: dict[str, Value] = {}
    for written, raw in entries:
        key = _TOPIC_PREFIX.sub("", written.lower())
        key = _ALIASES.get(key, key)
        # Java trims every value, which matters for a secret that ends in a line break.
        value = Value(raw.name, raw.text.strip(" \t\r\n"))
        if not re.fullmatch(r"[\w.-]+", key):
            raise value.error("does not name a property")
        if not value.text and not key.endswith(HOSTNAME_CHECK):
            continue
        if key in properties and properties[key].text != value.text:
            raise value.error(f"and {properties[key].name} are one setting with two values")
        properties[key] = value
    return properties
