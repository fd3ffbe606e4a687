import re
from collections import Counter
from pathlib import Path

import pytest
import yaml

from app import create_app
from app.demo.broker import Broker
from app.demo.registry import Registry
from tests.deploy.commands import run
from tests.ops.operator import SLUICEGATE, for_everybody
from tests.support.gateway import ROOT, Gateway
from tests.support.site import HEART_RATE, OBSERVATION_KEY, Site, key

DESCRIPTION = ROOT / "docs" / "openapi.yaml"
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,ignored_auth"
)
HOOKS = """
from schemathesis import serializer

serializer.alias("application/vnd.radarbase.avro.v1+binary", "application/octet-stream")
"""


def test_every_route_is_described(settings_with, kafka):
    served = set()
    for rule in create_app(settings_with(), kafka).url_map.iter_rules():
        path = re.sub(r"<(?:[^>]*:)?(\w+)>", r"{\1}", rule.rule.removeprefix("/kafka"))
        implied = {"HEAD", "OPTIONS"} if rule.methods != {"OPTIONS"} else set()
        served |= {(path, method.lower()) for method in rule.methods - implied}

    paths = yaml.safe_load(DESCRIPTION.read_text())["paths"]

    assert served == {(p, m) for p, item in paths.items() for m in item if m != "parameters"}


@pytest.fixture
def gateway(site, tmp_path):
    """With the topic and the schema ids of the description's examples."""
    with Broker() as broker, Registry() as registry:
        broker.create_topic("heart_rate")
        registry.register("heart_rate-key", OBSERVATION_KEY)
        registry.register("heart_rate-value", HEART_RATE)
        own = Site(broker, registry, site.issuer)
        content = own.gateway_file(quarantine=for_everybody(broker))
        with Gateway(tmp_path, content) as gateway:
            yield gateway


def narrowed():
    """The description, with inputs that get past the look-ups and so reach the parsers."""
    description = yaml.safe_load(DESCRIPTION.read_text())
    parameters, schemas = (description["components"][part] for part in ("parameters", "schemas"))
    parameters["Topic"]["schema"] = {"const": "heart_rate"}
    parameters["ContentEncoding"]["schema"] = {"const": "identity"}
    description["paths"]["/topics/{topic}/partitions/{partition}"]["parameters"][1]["schema"] |= {
        "maximum": 3
    }
    members = {field["name"]: {} for field in HEART_RATE["fields"]}
    value = {"type": "object", "properties": members, "required": list(members)}
    record = {"key": {"const": key()}, "value": value}
    schemas["Batch"]["required"] += ["key_schema_id", "value_schema_id"]
    batch = schemas["Batch"]["properties"]
    batch |= {"key_schema_id": {"const": 1}, "value_schema_id": {"const": 2}}
    batch["records"]["items"] = {"type": "object", "properties": record, "required": list(record)}
    schemas["StreamRecord"]["required"] = list(record)
    for side, data in record.items():
        holder = {"type": "object", "properties": {"data": data}, "required": ["data"]}
        schemas["StreamRecord"]["properties"][side] = holder
    return description


def test_the_running_gateway_keeps_to_its_description(gateway, site, tmp_path, monkeypatch):
    (tmp_path / "hooks.py").write_text(HOOKS)
    (tmp_path / "narrowed.yaml").write_text(yaml.safe_dump(narrowed()))
    monkeypatch.setenv("SCHEMATHESIS_HOOKS", str(tmp_path / "hooks.py"))
    command = [Path(SLUICEGATE).with_name("schemathesis"), "run", "--url", gateway.url]
    command += ["--header", f"Authorization: Bearer {site.issuer.token()}", "--checks", CHECKS]
    command += ["--seed", 1, "--generation-database", "none", "--phases", "examples,fuzzing"]

    run(*command, "--max-examples", 20, DESCRIPTION, cwd=tmp_path)
    run(*command, "--max-examples", 50, "--include-method", "POST", "narrowed.yaml", cwd=tmp_path)

    lines = gateway.request_lines()
    outcomes = Counter((line["route"], line.get("check")) for line in lines)
    for route in ("publish", "validate", "produce_stream"):
        assert outcomes[route, None], route
    assert outcomes["validate", "invalid_record"] and outcomes["produce_stream", "invalid_record"]
    assert outcomes["publish", "invalid_envelope"] and outcomes["publish", "malformed_record_set"]
    assert any("quarantined" in line for line in lines)
    # Inside a stream, a failure of ours would travel in a 200.
    assert not any(check == "internal_error" for _, check in outcomes)
