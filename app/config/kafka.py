"""The `kafka` section: Java's client properties into librdkafka's.

A 200 means that all in-sync replicas have the records, in order, on the partitions that Java's
producer would choose, and that no topic was created. A setting that breaks this is refused.
"""

import re
from collections.abc import Mapping

from app.config.document import Section
from app.config.properties import read_properties
from app.config.reader import read_values
from app.config.security import translate_security
from app.config.settings import KafkaSettings
from app.config.stores import certificate_expiry_epoch_s
from app.config.values import INT32_MAX, Value

#: Java's default. Delivery goes on after a post has had its 504, and the resend takes it over.
_DEFAULT_DELIVERY_TIMEOUT_MS = 120_000
_DEFAULT_METADATA_TIMEOUT_MS = 6000
_DEFAULT_BACKOFF_MAX_MS = 1000
_MAX_COMPRESSION_LEVELS = {"gzip": 9, "lz4": 12, "zstd": 12}

#: For each property: the values that are allowed, of which we set the first, and the reason.
_FIXED = {
    "acks": (("all", "-1"), "a 200 means that all in-sync replicas have the records"),
    "enable.idempotence": (("true",), "retries would repeat and reorder records"),
    "partitioner": (("murmur2_random",), "keys must land where Java's producer puts them"),
    "allow.auto.create.topics": (("false",), "the gateway never creates a topic"),
}
#: The same for properties that we need not set, because librdkafka's default is right.
_DEFAULT_ONLY = {
    "delivery.report.only.error": (("false",), "a 200 waits for every acknowledgement"),
    "queuing.strategy": (("fifo",), "records keep their order"),
    "partitioner.ignore.keys": (("false",), "keys must land where Java's producer puts them"),
}
_REFUSED = (
    (r"transactional\.id", "a 200 cannot wait for a transaction"),
    (r"test\.mock\..*", "a mock cluster keeps nothing"),
    (r"default\.topic\.config", "set its properties directly"),
    (r"plugin\.library\.paths|.*_cb|on_delivery|logger", "the gateway runs no plug-in code"),
    (r".*\.class(es)?|security\.providers|config\.providers.*", "it needs Java"),
)
#: These Java classes run the client credentials grant, which librdkafka has built in.
_OAUTH_CLASSES = {
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
    "org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler",
    "org.apache.kafka.common.security.oauthbearer.ClientCredentialsJwtRetriever",
    "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler",
}
_JAVA_ONLY = re.compile(
    r"ssl\.(keymanager|trustmanager)\.algorithm|ssl\.(provider|secure\.random\.implementation)"
    r"|sasl\.login\..*|sasl\.kerberos\.ticket\..*|transaction\.two\.phase\.commit\.enable"
    r"|sasl\.oauthbearer\.(clock\.skew\.seconds|header\.urlencode|scope\.claim\.name)"
    r"|sasl\.oauthbearer\.(jwks|expected)\..*"
    r"|ssl\.protocol|ssl\.enabled\.protocols|metadata\.max\.idle\.ms|.*\.serializer"
    r"|socket\.connection\.setup\.timeout\.max\.ms|metric\.reporters|metrics\..*"
    r"|auto\.include\.jmx\.reporter|partitioner\.(adaptive|availability)\..*"
)
_NUMERIC = re.compile(r".*\.(ms|bytes|kbytes|size|memory|messages|per\.connection)|retries")
#: librdkafka's minimums. Java's lower values, such as -1, mean the same and are raised to them.
_FLOORS = {
    "socket.send.buffer.bytes": 0,
    "socket.receive.buffer.bytes": 0,
    "connections.max.idle.ms": 0,
    "batch.size": 1,
}
_CONNECTION = re.compile(
    r"(bootstrap|security|sasl|ssl|https|enable\.ssl|enable\.sasl|socket|broker|reconnect"
    r"|connections|client|api\.version)\..*"
)
#: An admin client that sets any property of a group inherits none of that group.
_GROUPS = (
    re.compile(r"sasl\.(jaas\.config|username|password|oauthbearer\.client\..*)"),
    re.compile(r"ssl\.(truststore|ca)\..*"),
    re.compile(r"ssl\.(keystore|key|certificate)\..*"),
)


def read_kafka(section: Section, environ: Mapping[str, str]) -> KafkaSettings:
    warnings = section.warnings
    producer = read_properties(section.section("producer"), environ, "KAFKA_PRODUCER_")
    admin = read_properties(section.section("admin"), environ, "KAFKA_ADMIN_")
    section.ignore("poolSize", "kafka.producers sets the number of producer processes")
    stated = read_values(section, KafkaSettings, environ)

    producer, admin = _screened(producer, warnings), _screened(admin, warnings)
    admin = _inherited(producer, admin) | admin
    for properties in (producer, admin):
        _raise_backoff_ceilings(properties)
    api_timeout = admin.pop("default.api.timeout.ms", None)
    metadata_timeout_ms = api_timeout.integer(1) if api_timeout else _DEFAULT_METADATA_TIMEOUT_MS
    for properties, key, reason in (
        (admin, "retries", "default.api.timeout.ms alone bounds a metadata call"),
        (admin, "request.timeout.ms", "default.api.timeout.ms alone bounds a metadata call"),
        (admin, "max.block.ms", "a post's deadline bounds every wait"),
        (producer, "max.block.ms", "a post's deadline bounds every wait"),
        (producer, "default.api.timeout.ms", "it applies to kafka.admin"),
    ):
        if value := properties.pop(key, None):
            warnings.append(value.ignored(reason))
    _check_retries(producer)
    delivery_ms = _delivery_timeout_ms(producer, warnings)

    # `retries` keeps librdkafka's default, no limit. RADAR-Gateway's 5 would be spent in
    # about 2.5 s of backoff, sooner than a cluster replaces a lost leader.
    defaults = {"request.timeout.ms": "3000", "delivery.timeout.ms": str(delivery_ms)}
    fixed = {key: allowed[0] for key, (allowed, _) in _FIXED.items()}
    producer_texts = defaults | _texts("kafka.producer", producer, warnings) | fixed
    admin_texts = _texts("kafka.admin", admin, warnings) | {"allow.auto.create.topics": "false"}
    return KafkaSettings(
        producer=producer_texts,
        admin=admin_texts,
        certificate_expiry_epoch_s=certificate_expiry_epoch_s(producer_texts, admin_texts),
        delivery_timeout_s=delivery_ms / 1000,
        metadata_timeout_s=metadata_timeout_ms / 1000,
        **stated,
    )


def _texts(section: str, properties: dict[str, Value], warnings: list[str]) -> dict[str, str]:
    translated = translate_security(section, properties, warnings)
    return {key: value.text for key, value in translated.items()}


def _screened(properties: dict[str, Value], warnings: list[str]) -> dict[str, Value]:
    result = {}
    for key, value in properties.items():
        if key.endswith(".class") and value.text in _OAUTH_CLASSES:
            continue
        for pattern, reason in _REFUSED:
            if re.fullmatch(pattern, key):
                raise value.error(f"cannot be used: {reason}")
        if rule := _FIXED.get(key) or _DEFAULT_ONLY.get(key):
            allowed, reason = rule
            if value.text.lower() not in allowed:
                raise value.error(f"must be {allowed[0]}: {reason}")
        elif _JAVA_ONLY.fullmatch(key):
            warnings.append(value.ignored("librdkafka has no such setting"))
        elif _NUMERIC.fullmatch(key):
            result[key] = _plain_number(key, value)
        else:
            result[key] = value
    if memory := result.pop("buffer.memory", None):
        if other := result.get("queue.buffering.max.kbytes"):
            raise memory.conflict(other)
        kbytes = memory.integer(1024, INT32_MAX * 1024) // 1024
        result["queue.buffering.max.kbytes"] = Value(memory.name, str(kbytes))
    _translate_compression_level(result, warnings)
    return result


def _translate_compression_level(properties: dict[str, Value], warnings: list[str]) -> None:
    """Java has a level for each codec. librdkafka has one, for the codec in use."""
    in_use = properties.get("compression.type")
    for codec, highest in _MAX_COMPRESSION_LEVELS.items():
        level = properties.pop(f"compression.{codec}.level", None)
        if level is None:
            continue
        if not in_use or in_use.text.lower() != codec:
            warnings.append(level.ignored(f"compression.type is not {codec}"))
        elif other := properties.get("compression.level"):
            raise level.conflict(other)
        elif -1 <= level.integer(-INT32_MAX) <= highest:
            properties["compression.level"] = level
        else:
            warnings.append(level.ignored(f"librdkafka's levels for {codec} end at {highest}"))


def _raise_backoff_ceilings(properties: dict[str, Value]) -> None:
    """Java takes a first backoff that is above the longest one. librdkafka refuses to start."""
    for name in ("reconnect", "retry"):
        first, longest = (properties.get(f"{name}.backoff{end}") for end in (".ms", ".max.ms"))
        if first and first.decimal() > (longest.decimal() if longest else _DEFAULT_BACKOFF_MAX_MS):
            properties[f"{name}.backoff.max.ms"] = first


def _plain_number(key: str, value: Value) -> Value:
    """librdkafka stops at the first character that is no digit, and would read `1e+06` as 1."""
    if key == "linger.ms":
        return Value(value.name, f"{value.decimal().normalize():f}")
    number = value.integer(-1, INT32_MAX * 1024 if key == "buffer.memory" else INT32_MAX)
    return Value(value.name, str(max(number, _FLOORS.get(key, number))))


def _inherited(producer: dict[str, Value], admin: dict[str, Value]) -> dict[str, Value]:
    own = [group for group in _GROUPS if any(map(group.fullmatch, admin))]
    # An admin client on another kind of listener has no use for the layers that it lacks.
    protocol = admin.get("security.protocol")
    unused = [layer for layer in ("ssl", "sasl") if protocol and layer not in protocol.text.lower()]
    return {
        key: value
        for key, value in producer.items()
        if _CONNECTION.fullmatch(key)
        and key.partition(".")[0] not in unused
        and not any(group.fullmatch(key) for group in own)
    }


def _check_retries(producer: dict[str, Value]) -> None:
    if (retries := producer.get("retries")) and retries.decimal() < 1:
        raise retries.error("must be at least 1: an idempotent producer needs retries")
    in_flight = producer.get("max.in.flight.requests.per.connection")
    if in_flight and not 1 <= in_flight.decimal() <= 5:
        raise in_flight.error("must be from 1 to 5: Kafka keeps the order of no more requests")


def _delivery_timeout_ms(producer: dict[str, Value], warnings: list[str]) -> int:
    delivery_ms = _DEFAULT_DELIVERY_TIMEOUT_MS
    if stated := producer.get("delivery.timeout.ms"):
        delivery_ms = int(stated.decimal())
        if delivery_ms <= 0:
            raise stated.error("must be above 0")
        if delivery_ms < _DEFAULT_DELIVERY_TIMEOUT_MS:
            warnings.append(
                f"{stated.name} is below the default of {_DEFAULT_DELIVERY_TIMEOUT_MS}: "
                "a shorter one only makes duplicates more likely"
            )
    if (linger := producer.get("linger.ms")) and not 0 <= linger.decimal() < delivery_ms:
        raise linger.error(f"must be 0 or more, and below delivery.timeout.ms ({delivery_ms})")
    return delivery_ms
