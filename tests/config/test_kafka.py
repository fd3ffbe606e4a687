"""Java's client properties into librdkafka's."""

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from app.demo.broker import Broker
from app.pool import pool_config
from workers.properties import producer_properties

JAAS = (
    'org.apache.kafka.common.security.scram.ScramLoginModule required username="{}" password="p";'
)
SCRAM = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-512"}
JAVA = {
    "acks": -1,
    "retries": 10,
    "linger.ms": 10,
    "batch.size": 0,
    "compression.type": "lz4",
    "delivery.timeout.ms": 9000,
    "request.timeout.ms": 4000,
    "client.id": "gateway",
    "client.rack": "a",
    "client.dns.lookup": "use_all_dns_ips",
    "max.in.flight.requests.per.connection": 5,
    "retry.backoff.ms": 50,
    "retry.backoff.max.ms": 500,
    "reconnect.backoff.ms": 50,
    "reconnect.backoff.max.ms": 500,
    "metadata.max.age.ms": 60000,
    "connections.max.idle.ms": -1,
    "socket.connection.setup.timeout.ms": 5000,
    "socket.connection.setup.timeout.max.ms": 9000,
    "enable.idempotence": True,
    "max.request.size": 2097152,
    "buffer.memory": 33554432,
    "send.buffer.bytes": -1,
    "receive.buffer.bytes": 65536,
    "max.block.ms": 1500,
    "metadata.max.idle.ms": 5000,
    "metric.reporters": "org.example.Reporter",
    "key.serializer": "org.example.Serializer",
}


def test_the_defaults_keep_the_promise_and_leave_sizes_and_retries_open(load):
    kafka = load().kafka
    assert kafka.producer == {
        "bootstrap.servers": "kafka:9092",
        "security.protocol": "PLAINTEXT",
        "acks": "all",
        "enable.idempotence": "true",
        "partitioner": "murmur2_random",
        "allow.auto.create.topics": "false",
        "request.timeout.ms": "3000",
        "delivery.timeout.ms": "120000",
    }
    assert kafka.admin["allow.auto.create.topics"] == "false"


def test_librdkafka_delivers_with_every_translated_property(load):
    with Broker() as broker:
        broker.create_topic("t")
        kafka = load(
            producer={**JAVA, "bootstrap.servers": f"PLAINTEXT://{broker.bootstrap}"},
            admin={"default.api.timeout.ms": 2500, "retries": 5, "request.timeout.ms": 3000},
        ).kafka
        producer = Producer(dict(kafka.producer))
        producer.produce("t", b"value", b"key")
        assert producer.flush(10) == 0
        assert [message.value() for message in broker.read("t")] == [b"value"]
        admin = AdminClient(dict(kafka.admin))
        assert admin.list_topics("absent", timeout=10).topics["absent"].error
        assert list(admin.list_topics(timeout=10).topics) == ["t"]
        del producer, admin
    assert (kafka.delivery_timeout_s, kafka.metadata_timeout_s) == (9, 2.5)
    assert kafka.producer.items() >= {
        ("message.max.bytes", "2097152"),
        ("queue.buffering.max.kbytes", "32768"),
        ("socket.send.buffer.bytes", "0"),
        ("socket.receive.buffer.bytes", "65536"),
        ("linger.ms", "10"),
        ("retries", "10"),
    }


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("acks", 0),
        ("ACKS", 1),
        ("request.required.acks", 1),
        ("topic.acks", 1),
        ("topic.request.required.acks", 2),
        ("enable.idempotence", False),
        ("retries", 0),
        ("message.send.max.retries", 0),
        ("max.in.flight", 6),
        ("max.in.flight.requests.per.connection", 6),
        ("partitioner", "consistent_random"),
        ("topic.partitioner", "random"),
        ("partitioner.class", "org.example.Own"),
        ("partitioner.ignore.keys", True),
        ("topic.queuing.strategy", "lifo"),
        ("allow.auto.create.topics", True),
        ("delivery.report.only.error", "t"),
        ("transactional.id", "x"),
        ("test.mock.num.brokers", 1),
        ("default.topic.config", "acks=0"),
        ("interceptor.classes", "org.example.Own"),
        ("plugin.library.paths", "x.so"),
        ("sasl.login.callback.handler.class", "org.example.Own"),
        ("delivery.timeout.ms", 0),
        ("delivery.timeout.ms", -1),
        ("topic.message.timeout.ms", 0),
        ("linger.ms", 120000),
        ("queue.buffering.max.ms", "10ms"),
        ("bootstrap.servers", "kafka-1:9092 kafka-2:9092"),
        ("bootstrap.servers", "SSL://kafka:9093"),
        ("security.protocol", "TLS"),
    ],
)
def test_a_setting_that_would_break_the_promise_is_refused_in_any_spelling(refusal, key, value):
    assert refusal(producer={key: value}).startswith(f"kafka.producer.{key} ")
    variable = "KAFKA_PRODUCER_" + key.upper().replace(".", "_")
    assert refusal(environ={variable: str(value)}).startswith(f"{variable} ")


@pytest.mark.parametrize("stated", [None, 120000])
def test_delivery_outlives_a_short_request_timeout(load, stated):
    settings = load(server={"requestTimeout": 5}, producer={"delivery.timeout.ms": stated})
    assert settings.kafka.delivery_timeout_s == 120
    assert settings.warnings == ()


def test_a_short_delivery_timeout_is_honoured_with_a_warning(load):
    settings = load(producer={"delivery.timeout.ms": 6000})
    assert settings.kafka.producer["delivery.timeout.ms"] == "6000"
    assert settings.warnings == (
        "kafka.producer.delivery.timeout.ms is below the default of 120000: "
        "a shorter one only makes duplicates more likely",
    )


def test_a_variable_overrides_the_file_under_any_spelling(load):
    environ = {"KAFKA_PRODUCER_COMPRESSION_CODEC": "zstd", "KAFKA_PRODUCER_CLIENT_ID": ""}
    producer = load(environ, producer={"compression.type": "lz4", "client.id": "a"}).kafka.producer
    assert (producer["compression.type"], producer["client.id"]) == ("zstd", "a")
    assert "compression.codec" not in producer


def test_two_spellings_with_two_values_are_refused(refusal):
    message = refusal(producer={"linger.ms": 1, "queue.buffering.max.ms": 2})
    assert "linger.ms" in message and "queue.buffering.max.ms" in message


def test_other_names_pass_through(load):
    entries = {"topic.metadata.refresh.sparse": "false", "made.up": "1"}
    assert load(producer=entries).kafka.producer.items() >= entries.items()


def test_the_admin_client_inherits_the_connection_but_not_the_producers_tuning(load):
    environ = {
        "KAFKA_PRODUCER_SASL_JAAS_CONFIG": JAAS.format("writer"),
        "KAFKA_PRODUCER_BOOTSTRAP_SERVERS": "a:1, b:2",
    }
    assert load(environ, producer={**SCRAM, "compression.type": "lz4"}).kafka.admin == {
        **SCRAM,
        "bootstrap.servers": "a:1,b:2",
        "sasl.username": "writer",
        "sasl.password": "p",
        "allow.auto.create.topics": "false",
    }


def test_an_admin_client_with_its_own_login_or_protocol_takes_nothing_that_clashes(load):
    producer = {**SCRAM, "sasl.username": "writer", "sasl.password": "w"}
    kafka = load({"KAFKA_ADMIN_SASL_JAAS_CONFIG": JAAS.format("reader")}, producer).kafka
    assert (kafka.producer["sasl.username"], kafka.admin["sasl.username"]) == ("writer", "reader")
    settings = load(producer=producer, admin={"security.protocol": "plaintext"})
    assert "sasl.password" not in settings.kafka.admin and settings.warnings == ()


def test_credentials_without_their_protocol_are_never_dropped_in_silence(load, refusal):
    login = {"sasl.jaas.config": JAAS.format("u")}
    assert "security.protocol includes SASL" in refusal(producer=login)
    settings = load(producer={**login, "security.protocol": "PLAINTEXT"})
    assert settings.warnings == (
        "kafka.producer.sasl.jaas.config is ignored: kafka.producer.security.protocol is PLAINTEXT",
    )


@pytest.mark.parametrize(
    ("mechanism", "cause"),
    [
        (None, "sasl.mechanism is missing"),
        ("GSSAPI", "Kerberos is not supported"),
        ("plain", "sasl.jaas.config is missing"),
        ("OAUTHBEARER", "needs sasl.oauthbearer.token.endpoint.url"),
    ],
)
def test_a_login_that_cannot_work_is_refused(refusal, mechanism, cause):
    assert cause in refusal(producer={**SCRAM, "sasl.mechanism": mechanism})


@pytest.mark.parametrize(
    ("given", "translated"),
    [
        ({"reconnect.backoff.ms": 2000}, {"reconnect.backoff.max.ms": "2000"}),
        (
            {"reconnect.backoff.ms": 300, "reconnect.backoff.max.ms": 100},
            {"reconnect.backoff.max.ms": "300"},
        ),
        ({"retry.backoff.ms": 1500}, {"retry.backoff.max.ms": "1500"}),
        ({"compression.type": "zstd", "compression.zstd.level": 6}, {"compression.level": "6"}),
    ],
)
def test_backoffs_and_compression_levels_are_translated(load, given, translated):
    properties = producer_properties(pool_config(load(producer=given)))
    assert properties.items() >= translated.items()
    Producer(properties | {"bootstrap.servers": "", "log_level": 0})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("max.block.ms", 1500),
        ("compression.gzip.level", 6),
        ("compression.zstd.level", 19),
        ("ssl.trustmanager.algorithm", "PKIX"),
        ("ssl.keymanager.algorithm", "SunX509"),
        ("sasl.login.refresh.window.factor", 0.8),
        ("sasl.oauthbearer.jwks.endpoint.refresh.ms", 1000),
    ],
)
def test_what_only_tunes_java_is_ignored_by_name(load, key, value):
    settings = load(producer={"compression.type": "zstd", key: value})
    assert not {key, "compression.level"} & settings.kafka.producer.keys()
    assert [key in warning for warning in settings.warnings] == [True]


@pytest.mark.parametrize(("given", "missing"), [("password", "username"), ("username", "password")])
def test_half_a_login_names_the_other_half(refusal, given, missing):
    message = refusal(producer=SCRAM | {f"sasl.{given}": "x"})
    assert f"sasl.{given} is set without sasl.{missing}" in message
