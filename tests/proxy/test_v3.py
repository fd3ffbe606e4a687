"""Confluent's v3 produce."""

import gzip
import io
import json
import random
import time
import zlib
from datetime import datetime
from types import SimpleNamespace

import lzfse
import pytest

from app.codec.json.splitter import Splitter
from tests.proxy.caller import CLIENT, entries, entry_codes, record_schema, refusal, v3_record
from tests.support.site import BINARY, HEART_RATE, key, pulse
from workers.messages import UNKNOWN, Cause, Failed, PoolError

BOM = b"\xef\xbb\xbf"


def value(**options):
    return {"value": {"data": pulse()} | options}


FAULTS = {
    "bad value": ({"value": {"data": pulse("private")}}, 400),
    "no value": ({"value": None}, 400),
    "null value": ({"value": {"data": None}}, 400),
    "foreign key": ({"key": {"data": key(user="private")}}, 40301),
    "no key": ({"key": None}, 40301),
    **{
        f"type {name}": (value(type=name), 400)
        for name in ("BINARY", "JSON", "STRING", "JSONSCHEMA", "PROTOBUF")
    },
    "key type": ({"key": {"type": "STRING", "data": "private"}}, 400),
    "other subject": (value(subject="other-value"), 400),
    "record name": (value(subject_name_strategy="RECORD_NAME"), 400),
    "topic and record name": (value(subject_name_strategy="TOPIC_RECORD_NAME"), 400),
    "id and version": (value(schema_id=1, schema_version=1), 400),
    "bad schema": (value(type="AVRO", schema="{"), 42205),
    "unmappable schema": (value(type="AVRO", schema='"int"'), 42205),
    "unknown id": (value(schema_id=999_999), 42207),
    "unknown version": (value(schema_version=9), 42207),
    "negative partition": ({"partition_id": -1}, 40402),
    "unknown partition": ({"partition_id": 4}, 40402),
    "partition as text": ({"partition_id": "private"}, 400),
    "header not base64": ({"headers": [{"name": "a", "value": "private!"}]}, 400),
    "header without a name": ({"headers": [{"value": "AA=="}]}, 400),
    "NUL in a header's name": ({"headers": [{"name": "a\0b"}]}, 400),
    "version zero": (value(schema_version=0), 400),
    "unknown member of a value": (value(schemaId=1), 400),
    "timestamp in milliseconds": ({"timestamp": 1_700_000_000_000}, 400),
    "timestamp in words": ({"timestamp": "private"}, 400),
    "timestamp without a zone": ({"timestamp": "2024-01-02T03:04:05"}, 400),
    "timestamp before 1970": ({"timestamp": "1969-12-31T23:59:59Z"}, 400),
}


def test_a_stored_record_is_described_in_full(caller, topic):
    headers = [{"name": "a", "value": "AP8="}, {"name": "a", "value": None}]
    record = v3_record(partition_id=3, timestamp="2024-01-02T03:04:05.678Z", headers=headers)

    reply = caller.stream(topic, record)

    (message,) = topic.messages()

    def side(name, schema_id, data):
        subject = f"{topic.name}-{name}"
        ids = {"schema_id": schema_id, "schema_version": 1}
        return {"type": "AVRO", "subject": subject, **ids, "size": len(data)}

    assert reply.content_type == "application/json"
    assert entries(reply) == [
        {
            "error_code": 200,
            "cluster_id": "c-1",
            "topic_name": topic.name,
            "partition_id": 3,
            "offset": 0,
            "timestamp": "2024-01-02T03:04:05.678Z",
            "key": side("key", topic.key_id, message.key()),
            "value": side("value", topic.value_id, message.value()),
        }
    ]
    assert (message.partition(), message.timestamp()[1]) == (3, 1_704_164_645_678)
    assert message.headers() == [("a", b"\0\xff"), ("a", None)]


def test_a_record_without_a_key_or_a_time_is_answered_with_no_key_and_the_stored_time(site, caller):
    topic = site.topic(key=None)

    (entry,) = entries(caller.stream(topic, value(), **CLIENT))

    (message,) = topic.messages()
    assert "key" not in entry and message.key() is None
    answered = datetime.fromisoformat(entry["timestamp"]).timestamp()
    assert round(answered * 1000) == message.timestamp()[1]


def test_every_way_to_name_the_schema_stores_the_same_record(caller, topic):
    ways = [
        {},
        {"schema_id": topic.value_id},
        {"schema_id": topic.value_id, "type": "AVRO"},
        {"schema_version": 1},
        {"schema": json.dumps(HEART_RATE), "type": "AVRO"},
        {"subject": f"{topic.name}-value"},
        {"subject_name_strategy": "TOPIC_NAME"},
    ]

    caller.stream(topic, *(v3_record(**value(**way)) for way in ways))

    assert topic.values() == [pulse()] * len(ways)


def test_a_subject_and_a_strategy_exclude_each_other(caller, topic):
    both = value(subject=f"{topic.name}-value", subject_name_strategy="TOPIC_NAME")

    assert entry_codes(caller.stream(topic, v3_record(**both))) == [400]


@pytest.mark.parametrize(("latest", "stored_version"), [("double", 2), ("int", 1)])
def test_the_answer_names_the_version_that_is_stored(site, caller, latest, stored_version):
    topic = site.topic(record_schema(a="float"))
    site.registry.register(f"{topic.name}-value", record_schema(a=latest))

    reply = caller.stream(topic, v3_record(value={"schema_version": 1, "data": {"a": 0.5}}))

    (entry,), (message,) = entries(reply), topic.messages()
    assert entry["value"]["schema_version"] == stored_version
    assert entry["value"]["schema_id"] == int.from_bytes(message.value()[1:5])


@pytest.mark.parametrize("case", FAULTS)
def test_a_refused_record_has_its_own_entry_and_the_stream_goes_on(caller, topic, case):
    members, code = FAULTS[case]

    reply = caller.stream(topic, v3_record(1), v3_record(2) | members, v3_record(3))

    assert entry_codes(reply) == [200, code, 200]
    assert entries(reply)[1].keys() == {"error_code", "message"}
    assert "private" not in reply.text
    assert topic.values() == [pulse(1), pulse(3)]


def test_more_records_than_may_be_in_flight_are_answered_in_order(caller, topic):
    records = [v3_record(n if n % 700 else "bad") for n in range(2500)]

    answers = entries(caller.stream(topic, *records))

    assert [at for at, e in enumerate(answers) if e["error_code"] != 200] == [0, 700, 1400, 2100]
    assert [e["offset"] for e in answers if "offset" in e] == list(range(2496))
    assert [v["time"] for v in topic.values()] == [n for n in range(2500) if n % 700]


def test_records_that_arrive_together_fare_as_they_do_alone(site, caller):
    pick, header = random.Random(0), {"headers": [{"name": "a", "value": "AP8="}]}
    good = [{}, {}, {"partition_id": 2}, header, {"timestamp": 1.7e9}, value(schema_version=1)]
    good += [{"key": {"data": key(source="s-2")}}, {"headers": None}, value(type="avro")]
    faults = [members for members, _ in FAULTS.values()]
    streams = [[pick.choice(good) for _ in range(12)] for _ in range(3 * len(faults))]
    for stream, fault in zip(streams, faults, strict=False):
        stream[pick.randrange(12)] = fault
    together, alone = site.topic(), site.topic()

    def fate(topic, *records):
        answers = entries(caller.stream(topic, *records))
        return [
            (each["error_code"], each.get("partition_id"), each.get("offset"), each.get("message"))
            for each in json.loads(json.dumps(answers).replace(topic.name, "topic"))
        ]

    for stream in streams:
        records = [v3_record(pick.random(), **members) for members in stream]
        assert fate(together, *records) == [fate(alone, record)[0] for record in records]
    stored = [[(m.key(), m.value(), m.headers()) for m in t.messages()] for t in (together, alone)]
    assert stored[0] == stored[1] and len(stored[0]) == 12 * len(streams) - len(faults)


def test_a_repeated_member_refuses_only_its_own_record(caller, topic):
    twice = json.dumps(v3_record(2, again={"data": pulse(3)})).replace("again", "value")

    reply = caller.stream(topic, v3_record(1), twice.encode(), v3_record(4))

    assert entry_codes(reply) == [200, 400, 200]
    assert topic.values() == [pulse(1), pulse(4)]


def test_if_kafka_stores_some_records_only_those_are_acknowledged_and_counted(
    caller, topic, kafka, monkeypatch
):
    def produce(*_):
        spans = [(0, 7, 1), (UNKNOWN, UNKNOWN, 1), (1, 9, 1), (UNKNOWN, UNKNOWN, 1)]
        raise PoolError(Failed(Cause.TIMEOUT, "Late", "", spans, [1000, UNKNOWN, 2000, UNKNOWN]))

    monkeypatch.setattr(kafka, "produce", produce)
    records = [v3_record(key={"data": key(source=source)}) for source in ("s-1", "s-2") * 2]

    answers = entries(caller.stream(topic, *records))

    assert [each["error_code"] for each in answers] == [200, 50003, 200, 50003]
    assert [(each["offset"], each["timestamp"][17:]) for each in answers[::2]] == [
        (7, "01.000Z"),
        (9, "02.000Z"),
    ]
    counted = [(source, counts.records, counts.refused) for _, source, _, counts in kafka.activity]
    assert counted == [("s-1", 1, 0), ("s-2", 0, 1)] * 2


def test_records_that_their_defaults_make_large_go_to_kafka_a_few_at_a_time(
    site, caller, kafka, monkeypatch
):
    field = {"name": "text", "type": "string", "default": "x" * 60_000}
    topic, sizes, produce = site.topic(record_schema() | {"fields": [field]}), [], kafka.produce
    monkeypatch.setattr(kafka, "produce", lambda *a: sizes.append(a[0].size_bytes) or produce(*a))

    reply = caller.stream(topic, *[v3_record(value={"data": {}})] * 100)

    assert entry_codes(reply) == [200] * 100
    assert max(sizes) < 1_200_000


@pytest.mark.parametrize("broken", [b"{,}", b",", b"[]", b"7", b'{"key": NaN}', b'{"key": "'])
def test_unreadable_json_ends_the_stream_after_its_entry(caller, topic, broken):
    reply = caller.stream(topic, v3_record(1), broken, v3_record(2))

    assert entry_codes(reply) == [200, 400]
    assert topic.values() == [pulse(1)]


def test_files_that_are_joined_may_each_have_a_bom_and_blank_lines(caller, topic):
    files = [BOM + json.dumps(v3_record(n), indent=1).encode() + b"\r\n\r\n" for n in (1, 2)]

    assert entry_codes(caller.stream(topic, *files)) == [200, 200]
    assert topic.values() == [pulse(1), pulse(2)]


def test_records_are_found_wherever_the_pieces_of_the_body_end():
    records = [json.dumps({"a": text, "b": {}}).encode() for text in ("}", '\\"{', "\\", "é")]
    body = BOM + records[0] + b" \n" + BOM + b"\n" + b"".join(records[1:]) + b"\n"

    for size in range(1, len(body) + 1):
        splitter = Splitter(len(body))
        pieces = (body[at : at + size] for at in range(0, len(body), size))
        assert [text for piece in pieces for text in splitter.feed(piece)] == records
        splitter.finish()


@pytest.mark.parametrize("body", [b"", b" \r\n", BOM + b"\r\n"])
def test_an_empty_body_is_an_http_error(caller, topic, body):
    assert refusal(caller.stream(topic, body)) == (422, "invalid_content", 42206)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"exp": 1}, 401),
        ({"scope": ["SUBJECT.READ"]}, 403),
        ({"content_type": BINARY}, 415),
        ({"headers": {"Accept": "text/html"}}, 406),
        ({"headers": {"Idempotency-Key": "k"}}, 400),
        ({"headers": {"Content-Encoding": "gzip"}}, 400),
    ],
)
def test_what_is_wrong_with_the_request_itself_is_an_http_error(caller, topic, options, status):
    assert refusal(caller.stream(topic, v3_record(), **options))[0] == status
    assert topic.messages() == []


@pytest.mark.parametrize(
    ("coding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("lzfse", lzfse.compress)],
)
def test_a_stream_may_be_compressed(caller, topic, coding, compress):
    body = compress(json.dumps(v3_record()).encode() * 3)

    assert (
        entry_codes(caller.stream(topic, body, headers={"Content-Encoding": coding})) == [200] * 3
    )


def test_a_compressed_stream_that_is_cut_ends_with_an_entry_that_says_so(caller, topic):
    body = gzip.compress(json.dumps(v3_record()).encode())[:-4]

    assert entry_codes(caller.stream(topic, body, headers={"Content-Encoding": "gzip"})) == [
        200,
        400,
    ]


def test_finished_and_refused_streams_give_their_place_back(make_caller, topic):
    caller = make_caller(server={"threads": 8})

    for _ in range(10):
        assert caller.stream(topic, b"").status_code == 422
        assert entry_codes(caller.stream(topic, v3_record(), b"]")) == [200, 400]


def test_a_stream_ends_after_a_day(site, make_client, topic, monkeypatch):
    record = json.dumps(v3_record()).encode()

    class OneRecordADay(io.BytesIO):
        def read(self, size):
            if self.tell():
                tomorrow = SimpleNamespace(monotonic=lambda: time.monotonic() + 24 * 3600)
                monkeypatch.setattr("app.proxy.upload.time", tomorrow)
            return super().read(len(record))

    reply = make_client().post(
        f"/kafka/v3/clusters/c/topics/{topic.name}/records",
        input_stream=OneRecordADay(record * 3),
        headers=site.headers("application/json"),
        buffered=True,
    )

    assert entry_codes(reply) == [200, 408]
    assert topic.values() == [pulse()]


def test_an_unknown_member_is_refused_by_its_name(caller, topic):
    (entry,) = entries(caller.stream(topic, v3_record(partition=3)))

    assert (entry["error_code"], topic.messages()) == (400, [])
    assert "`partition`" in entry["message"]


@pytest.mark.parametrize("version", [-1, "-1", "1"])
@pytest.mark.parametrize("timestamp", [1_700_000_000.123, "1700000000.123"])
def test_confluents_other_spellings_are_taken(caller, topic, version, timestamp):
    record = value(schema_version=version) | {"partition_id": "3", "timestamp": timestamp}
    record["key"] = {"data": key(), "schema_id": str(topic.key_id)}

    (entry,) = entries(caller.stream(topic, record))

    assert (entry["partition_id"], entry["timestamp"]) == (3, "2023-11-14T22:13:20.123Z")
    assert topic.values() == [pulse()]


def test_the_cluster_and_a_topic_are_described(caller, topic):
    (listed,) = caller.get("/v3/clusters").json["data"]
    path = f"/v3/clusters/{listed['cluster_id']}"

    assert caller.get(path).json == listed
    assert caller.get(f"{path}/topics/{topic.name}").json == {
        "kind": "KafkaTopic",
        "metadata": {"resource_name": f"crn:///kafka=memory/topic={topic.name}"},
        "cluster_id": "memory",
        "topic_name": topic.name,
        "is_internal": False,
        "partitions_count": 4,
        "replication_factor": 1,
    }
    absent = f"{path}/topics/absent", f"{path}x", f"{path}x/topics/{topic.name}"
    assert [caller.get(each).status_code for each in absent] == [404] * 3
