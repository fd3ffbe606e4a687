"""`sluicegate demo --schemas DIR`, as a developer uses it."""

import json
import re
import signal
import subprocess

import pytest
import requests

from tests.java.radar_client import Upload, send
from tests.ops.operator import SLUICEGATE
from tests.proxy.caller import record_schema
from tests.support import radar
from tests.support.daemon import Daemon, accepts_connections, unused_port
from tests.support.samples import Sampler
from tests.support.shared import shared
from tests.support.site import JSON_V2, OBSERVATION_KEY, key
from tests.support.tools import require

STEPS = record_schema("Steps", time="double", count="int")


def logical(type_, name, **more):
    return {"type": type_, "logicalType": name, **more}


EVERY_TYPE = record_schema(
    "Everything",
    nothing="null",
    flag="boolean",
    raw="bytes",
    price=logical("bytes", "decimal", precision=1, scale=1),
    big=logical("bytes", "big-decimal"),
    id=logical("string", "uuid"),
    day=logical("int", "date"),
    at=logical("long", "timestamp-micros"),
    span={"type": "fixed", "name": "Span", "size": 12, "logicalType": "duration"},
    mood=["null", {"type": "enum", "name": "Mood", "symbols": ["O'K"]}],
    children={"type": "array", "items": "Everything"},
    by_name={"type": "map", "values": ["Everything", "float"]},
    next=["null", "Everything"],
)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            content if isinstance(content, bytes) else json.dumps(content).encode()
        )


def run_once(folder):
    command = [SLUICEGATE, "demo", "--once", "--schemas", folder, "--port", str(unused_port())]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    return result, re.findall(r"^stored +(\S+) ", result.stdout, re.MULTILINE)


class Demo:
    def __init__(self, folder):
        self.folder, self.port = folder, unused_port()
        self.site = f"http://127.0.0.1:{self.port}"
        command = [SLUICEGATE, "demo", "--schemas", str(folder), "--port", str(self.port)]
        self.daemon = Daemon(command, folder / "output")

    def said(self, pattern):
        def found():
            return re.search(pattern, self.daemon.log.read_text(), re.MULTILINE)

        self.daemon.wait_until(found, timeout_s=60)
        return found()

    def paste(self, topic, version):
        require("curl")
        line = self.said(rf"^{topic}, version {version}:\n(curl .*)")[1]
        return json.loads(subprocess.check_output(line, shell=True, stderr=subprocess.DEVNULL))

    def token(self, query=""):
        return requests.get(f"{self.site}/demo/token?{query}").text

    def post(self, topic, value, sent_key, query=""):
        latest = f"{self.site}/schema/subjects/{topic}-%s/versions/latest"
        body = {f"{s}_schema_id": requests.get(latest % s).json()["id"] for s in ("key", "value")}
        body["records"] = [{"key": sent_key, "value": value}]
        headers = {"Authorization": f"Bearer {self.token(query)}", "Content-Type": JSON_V2}
        return requests.post(f"{self.site}/kafka/topics/{topic}", json=body, headers=headers)


@pytest.fixture
def start(tmp_path):
    started = []

    def start(files):
        write(tmp_path, files)
        started.append(demo := Demo(tmp_path))
        demo.said("until Ctrl-C")
        return demo

    yield start
    for demo in started:
        try:
            demo.daemon.send_signal(signal.SIGTERM)
            assert demo.daemon.wait(60) == 0 and not accepts_connections(demo.port)
        finally:
            demo.daemon.kill()
        assert "Traceback" not in demo.daemon.log.read_text()


@pytest.mark.external
def test_the_printed_lines_work_and_follow_the_files(start):
    device = record_schema("Device", serial="string")
    demo = start({"steps-value.avsc": STEPS, "all-value.avsc": EVERY_TYPE, "all-key.avsc": device})

    first = demo.paste("steps", 1)
    assert "offsets" in demo.paste("all", 1)
    demo.said(r'^stored +steps \d:0 {"projectId": "radar", "userId": "u-1", .*"count": 1}$')

    write(demo.folder, {"steps-value.avsc": b'{\n  "type": "record",,'})
    demo.said(r"^Not used: \S+steps-value.avsc: it is not JSON \(line 2, column 20")
    assert demo.paste("steps", 1)["value_schema_id"] == first["value_schema_id"]

    grown = record_schema("Steps", time="double", count="int", note="string")
    write(demo.folder, {"steps-value.avsc": grown, "sleep-value.avsc": STEPS})
    assert demo.paste("steps", 2)["value_schema_id"] != first["value_schema_id"]
    assert "offsets" in demo.paste("sleep", 1)
    demo.said('"note": "text"')

    write(demo.folder, {"steps-value.avsc": STEPS})
    assert demo.paste("steps", 3)["value_schema_id"] == first["value_schema_id"]


def test_any_sender_gets_a_token_and_each_outcome_is_shown_with_its_cause(start):
    demo, good = start({"steps-value.avsc": STEPS}), {"time": 1, "count": 7}
    ana, as_ana = key("ana", "watch", "sleep"), "user=ana&source=watch&project=sleep"

    assert demo.post("steps", good, ana).status_code == 403
    assert demo.post("steps", good, ana, as_ana).status_code == 200
    assert demo.post("steps", good | {"count": "x"}, ana, as_ana).status_code == 200
    assert demo.post("steps", good, key("b\x1b[2J"), "client=fitbit").status_code == 200
    assert requests.post(f"{demo.site}/kafka/topics/steps", json={}).status_code == 401
    assert "and not usr" in demo.token("usr=ana")

    shown = demo.daemon.log.read_text().partition("shown here.\n")[2].splitlines()
    assert [re.sub(r" \d:\d+ ", " ", " ".join(line.split()))[:66] for line in shown] == [
        "refused steps: 403 The key's projectId is not a project to which t",
        'stored steps {"projectId": "sleep", "userId": "ana", "sourceId": "',
        "quarantined steps: records[0].value.count: expected an int (a whol",
        'stored steps {"projectId": "radar", "userId": "b\\u001b[2J", "sourc',
        "refused steps: 401 The request has no bearer token",
    ]


def test_only_a_screenful_of_lines_is_printed_and_the_others_can_be_fetched(start):
    demo = start({f"t{number}-value.avsc": STEPS for number in range(9)})

    assert demo.daemon.log.read_text().count("\ncurl ") == 5 and demo.said("And 4 more")
    assert "/kafka/topics/t8 " in requests.get(f"{demo.site}/demo/topics/t8").text
    assert "t7 t8" in requests.get(f"{demo.site}/demo/topics/typo").text


def test_each_faulty_file_is_named_and_the_others_work(tmp_path):
    pretty = json.dumps(STEPS, indent=2).replace("\n", "\r\n")
    gait = {"type": "enum", "name": "test.Gait", "symbols": ["WALK"]}
    faulty = {
        "typo-value.avsc": (record_schema(pace="flaot"), "the field pace has the type 'flaot'"),
        "empty-value.avsc": (b"", "it is not JSON (line 1"),
        "twice-value.avsc": (STEPS | {"fields": STEPS["fields"] * 2}, "time already in use"),
        "bare-value.avsc": (STEPS | {"fields": [{"name": "a"}]}, "needs a name and a type"),
        "my steps-value.avsc": (STEPS, "the topic's name 'my steps' must"),
        "lonely-key.avsc": (STEPS, "makes no topic without lonely-value.avsc"),
        "forgotten.avsc": (record_schema("Other"), "name it TOPIC-value.avsc"),
    }
    write(tmp_path, {name: content for name, (content, _) in faulty.items()})
    sound = {
        "notepad-Value.AVSC": pretty.encode("utf-8-sig"),
        "powershell-value.avsc": pretty.encode("utf-16"),
        "all-value.avsc": EVERY_TYPE,
        "raw-value.avsc": "bytes",
        "walk-value.avsc": record_schema(left="Gait", right="test.Gait"),
        "gait.avsc": gait,
        "._notepad-value.avsc": b"\0\5",
    }
    write(tmp_path, sound)

    result, stored = run_once(tmp_path)

    assert result.returncode == 1 and stored == ["all", "notepad", "powershell", "raw", "walk"]
    assert (
        '{"nothing": null, "flag": true, "raw": "\\u0001", "price": "\\u0001", ' in result.stdout
        and '"mood": "O\'K", "children": [], "by_name": {"a": 1.5}, "next": null}' in result.stdout
    )
    *said, last = result.stderr.splitlines()
    assert last == "Error: Files that cannot be used: 7." and len(said) == 7
    for name, (_, cause) in faulty.items():
        assert any(name in line and cause in line for line in said), (name, said)


def test_an_empty_folder_says_what_it_lacks(tmp_path):
    result, _ = run_once(tmp_path)

    assert result.returncode == 1 and "no file named TOPIC-value.avsc" in result.stderr


def checkout(folder, **specifications):
    """RADAR's real schemas, under specifications that map topics to their names."""
    (folder / "commons").symlink_to(shared("radar-schemas"))
    for name, topics in specifications.items():
        short = {topic: full.removeprefix("org.radarcns") for topic, full in topics.items()}
        data = [{"topic": topic, "value_schema": schema} for topic, schema in short.items()]
        write(folder, {f"specifications/{name}.yml": {"vendor": "TEST", "data": data}})


def test_a_checkout_of_radar_schemas_stores_a_sample_of_every_schema(tmp_path):
    topics = {name.replace(".", "_"): name for name in radar.record_schemas()}
    checkout(tmp_path, **{"passive/all": topics, "stream/sums": {"sums": ".stream.Missing"}})

    result, stored = run_once(tmp_path)

    assert (result.returncode, result.stderr) == (0, "")
    assert stored == sorted(topics) and len(stored) > 200


@pytest.mark.external
def test_the_android_apps_library_needs_nothing_else(start, tmp_path):
    old, new = {"survey": radar.ACCELERATION}, {"survey": radar.QUESTIONNAIRE}
    checkout(tmp_path, **{"active/app-1.10.0": new, "active/app-1.9.0": old})
    demo = start({})
    schema = radar.record_schemas()[radar.QUESTIONNAIRE]
    value = json.dumps(Sampler(schema, 1).sample()[0])
    parts = {"key_schema": OBSERVATION_KEY, "value_schema": schema, "key": key()}
    texts = {name: json.dumps(part) for name, part in parts.items()}
    uploads = [
        Upload(token=demo.token(), topic="survey", values=[value], binary=binary, **texts)
        for binary in (True, False)
    ]

    outcomes = send(f"{demo.site}/kafka/", f"{demo.site}/schema/", *uploads)

    assert [(outcome.status, outcome.detail) for outcome in outcomes] == [("sent", "")] * 2
    assert demo.said(r"^survey, version 2:\ncurl .*answers") and demo.said(r"^stored +survey \d:1 ")


def test_the_registry_answers_a_serializers_calls_and_its_new_subject_makes_a_topic(start):
    demo = start({"steps-value.avsc": STEPS})

    def call(path, schema=None):
        # An iterator is sent in chunks, as RADAR's library sends it.
        body = schema and iter([json.dumps({"schema": json.dumps(schema)}).encode()])
        return requests.request("POST" if schema else "GET", f"{demo.site}/schema{path}", data=body)

    as_java = record_schema("Sleep", stage={"type": "string", "avro.java.string": "String"})
    new_id = call("/subjects/sleep-value/versions", record_schema("Sleep", stage="string")).json()[
        "id"
    ]

    assert call("/subjects/sleep-value?normalize=false", as_java).json()["id"] == new_id
    assert call("/subjects/sleep-value/versions", as_java).json()["id"] == new_id
    assert call("/subjects/steps-value", as_java).json()["error_code"] == 40403
    assert call("/subjects/a b/versions", STEPS).json()["error_code"] == 42208
    assert call("/subjects/steps-value/versions/latest/schema").json() == STEPS
    assert call(f"/schemas/ids/{new_id}/versions").json() == [
        {"subject": "sleep-value", "version": 1}
    ]
    assert call(f"/schemas/ids/{new_id}/subjects").json() == ["sleep-value"]
    assert call("/config/steps-value").json() == {"compatibilityLevel": "NONE"}
    assert call("/schemas/types").json() == ["AVRO"]
    assert demo.said(r"^sleep, version 1:\ncurl .*client=demo")
