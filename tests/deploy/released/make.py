"""Has a released version serve a small study on Apache Kafka, and saves what it left there.

    python -m tests.deploy.released.make 0.2 path/to/0.2.0/bin/sluicegate

The file holds the settings and records of Sluicegate's own topics, and what that version's commands
and replies said about them.
"""

import base64
import json
import sys
import tempfile
import time
from pathlib import Path

from confluent_kafka.admin import AdminClient, ConfigResource

from tests.deploy.released.deployment import (
    CONNECTOR,
    DATA_TOPICS,
    HERE,
    MENDED_NOTE,
    NOTE,
    Deployment,
    batch,
)
from tests.support.kafka import Cluster
from tests.support.samples import avro_bytes, record_set
from tests.support.site import key

ISSUED_BEFORE = "2026-03-01T14:30Z"
#: Each is a user, a body and an `Idempotency-Key`. Without one, `retries.keyFromBody` makes it.
REPEATABLE = {
    "JSON": ("ana", batch("ana", "one", "two"), "key-1"),
    "RecordSet": ("ana", record_set([avro_bytes(NOTE, {"text": "3", "mood": "GOOD"})]), "key-2"),
    "body": ("ben", batch("ben", "four"), None),
    "quarantined": ("ana", batch("ana", "held with a key", mood="BAD"), "key-3"),
}


def post_repeatable(study, name):
    user, body, retry_key = REPEATABLE[name]
    return study.post(study.token(user), body, headers={"Idempotency-Key": retry_key})


def hold(study, user, text, token=None, **members):
    reply = study.post(token or study.token(user), batch(user, text, mood="BAD", **members))
    assert reply.json()["quarantined"], reply.text


def succeed(study, *words):
    result = study.run(*words)
    assert result.returncode == 0, result.stderr


def fill_quarantine(study):
    """Both versions hold each kind of value, and have replayed one entry."""
    hold(study, "ana", "json")
    hold(study, "ben", "chosen partition", partition=1)
    binary = record_set([avro_bytes(MENDED_NOTE, {"text": "binary", "mood": "BAD"})])
    inline = batch("ana", "inline", mood="BAD") | {"value_schema": json.dumps(NOTE)}
    del inline["value_schema_id"]
    for body in (binary, inline):
        assert study.post(study.token("ana"), body).json()["quarantined"]
    hold(study, "replayed", "replayed already")


def replay_one(study):
    study.registry.register("notes-value", MENDED_NOTE)
    succeed(study, "quarantine", "replay", "--user", "replayed")


def serve_first(study):
    with study.gateway():
        fill_quarantine(study)
    replay_one(study)
    return {"quarantine": study.rows("quarantine", "list", "--content")}


def serve_second(study):
    with study.gateway():
        fill_quarantine(study)
        replies = {name: post_repeatable(study, name).json() for name in REPEATABLE}
        hold(study, "ben", "headers", headers=[{"name": "origin", "value": "d2F0Y2g="}])
        hold(study, "ana", "connector", study.token("fitbit", **CONNECTOR))
        hold(study, "cy", "provider", study.device_token("d1"), key=key("cy", "device-d1"))
        for user in ("discarded", "erased"):
            assert study.post(study.token(user), batch(user, "stored")).ok
            hold(study, user, f"{user} already")
        assert study.post(study.token("ben"), batch("ana", "foreign")).status_code == 403
        assert study.post(study.token("dan", exp=1), batch("dan", "late")).status_code == 401
        assert study.post(study.token("ben"), batch("ben", "x"), "legacy_none").status_code == 404
    with study.gateway(SERVER_REHEARSAL="true"):
        assert study.post(study.token("eve"), batch("eve", "rehearsed")).status_code == 503
    replay_one(study)
    succeed(study, "quarantine", "discard", "--user", "discarded", "--yes")
    for kind in ("user", "source", "project", "client"):
        succeed(study, "block", "add", f"--{kind}", f"blocked-{kind}", "--reason", f"Zoë's {kind}")
    stolen = "--user", "stolen", "--reason", "Stolen", "--issued-before", ISSUED_BEFORE
    succeed(study, "block", "add", *stolen)
    succeed(study, "block", "add", "--user", "lifted", "--reason", "Mistake")
    succeed(study, "block", "remove", "--user", "lifted")
    succeed(study, "erase", "--user", "erased", "--yes")
    return {
        "replies": replies,
        "quarantine": study.rows("quarantine", "list", "--content"),
        "blocks": study.rows("block", "list"),
        "status": study.rows("status"),
        "rehearsal": study.rows("status", "--rehearsal"),
    }


def saved_topics(kafka):
    def text(data):
        return None if data is None else base64.b64encode(data).decode()

    admin, topics = AdminClient({"bootstrap.servers": kafka.bootstrap}), {}
    for name, listed in sorted(admin.list_topics(timeout=60).topics.items()):
        if name != "held" and not name.startswith("_sluicegate_"):
            continue
        (answer,) = admin.describe_configs([ConfigResource("topic", name)]).values()
        # The source 1 is a setting of the topic itself.
        settings = {n: entry.value for n, entry in answer.result().items() if entry.source == 1}
        records = [
            [each.partition(), each.offset(), text(each.key()), text(each.value())]
            for each in kafka.read(name)
        ]
        topics[name] = {"partitions": len(listed.partitions), "settings": settings}
        topics[name]["records"] = records
    return topics


if __name__ == "__main__":
    version, sluicegate = sys.argv[1:]
    with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory, "kafka")) as kafka:
        for topic in DATA_TOPICS:
            kafka.create_topic(topic, 2)
        kafka.create_topic("held", 2, {"retention.ms": -1})
        with Deployment(Path(directory), kafka, version, sluicegate) as study:
            said = (serve_first if version == "0.1" else serve_second)(study)
        left = {"made_at": int(time.time()), "said": said, "topics": saved_topics(kafka)}
    (HERE / f"kafka-{version}.json").write_text(json.dumps(left, indent=1) + "\n")
