import base64
import json
import secrets
import zlib

from confluent_kafka import Producer

from tests.ops.operator import heart_rate
from tests.support.samples import avro_bytes, avro_datum, framed
from tests.support.site import pulse

#: The number of partitions that a quarantine topic needs for `write_entries`.
PARTITIONS = 3
TEXT_TIME = heart_rate(time="string")


def times(topic):
    return [avro_datum(TEXT_TIME, message.value())["time"] for message in topic.messages()]


def fix(site, topic, schema=TEXT_TIME):
    return site.registry.register(f"{topic.name}-value", schema)


def audit(operator, *options):
    result = operator.run("audit", "--json", *options)
    return [json.loads(line) for line in result.stdout.splitlines()]


def write_entries(broker, held, topic, times, user="u", *, version=2):
    """Write entries in the documented format, or in that of versions 0.1 and 0.2."""
    producer = Producer({"bootstrap.servers": broker.bootstrap})
    stored_key = framed(
        topic.key_id, avro_bytes(topic.key_schema, {"userId": user, "sourceId": "s"})
    )
    shared = {
        "type": "quarantined",
        "format": version,
        "topic": topic.name,
        "path": "p",
        "reason": "r",
    }
    shared |= {"request_id": secrets.token_hex(8), "sent_schema": topic.value_id}
    if version == 2:
        shared["key"] = base64.b64encode(stored_key).decode()
    for index, sent in enumerate(times):
        entry = shared | {"index": index, "time_ms": version, "json": json.dumps(pulse(sent))}
        key = secrets.token_hex(10) if version == 2 else stored_key
        producer.produce(held, json.dumps(entry), key, zlib.crc32(stored_key) % PARTITIONS)
        if len(producer) > 50_000:
            producer.flush(120)
    assert producer.flush(120) == 0
