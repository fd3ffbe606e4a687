import json
from concurrent.futures import ThreadPoolExecutor

import avro.schema
import pytest
import requests

import schemas
from app.demo.registry import Registry as DemoRegistry
from tests.support.services import Registry

KEY, VALUE = schemas.read("observation_key"), schemas.read("heart_rate")


@pytest.fixture
def registry():
    with Registry() as running:
        running.register("t-key", KEY)
        running.register("t-value", '"string"')
        running.register("t-value", VALUE)
        yield running


def call(registry, path, method="GET", **arguments):
    response = requests.request(method, registry.url + path, timeout=10, **arguments)
    return response.status_code, response.json()


def test_subjects_versions_and_ids_are_served(registry):
    latest = {"subject": "t-value", "version": 2, "id": 3, "schema": VALUE}
    assert call(registry, "/subjects") == (200, ["t-key", "t-value"])
    assert call(registry, "/subjects/t-value/versions") == (200, [1, 2])
    for version in ("2", "latest", "-1"):
        assert call(registry, f"/subjects/t-value/versions/{version}") == (200, latest)
    assert call(registry, "/schemas/ids/1?x=y") == (200, {"schema": KEY, "subjects": ["t-key"]})


def test_one_schema_has_one_id_in_every_subject_and_spelling(registry):
    assert registry.register("a/é-key", json.loads(KEY)) == registry.register("t-key", KEY) == 1
    assert call(registry, "/subjects/t-key/versions") == (200, [1])
    assert call(registry, "/subjects/a%2F%C3%A9-key/versions") == (200, [1])
    assert registry.register("t-key", {**json.loads(KEY), "doc": "Changed"}) == 4


def test_a_schema_is_found_as_an_avro_library_writes_it_even_in_chunks(registry):
    body = json.dumps({"schema": str(avro.schema.parse(VALUE))}).encode()
    for data in (body, iter([body[:9], body[9:]])):
        status, found = call(registry, "/subjects/t-value", "POST", data=data)
        assert (status, found["id"], found["version"]) == (200, 3, 2)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code"),
    [
        ("GET", "/subjects/none/versions", None, 404, 40401),
        ("GET", "/subjects/none/versions/latest", None, 404, 40401),
        ("GET", "/subjects/t-key/versions/2", None, 404, 40402),
        ("GET", "/subjects/t-key/versions/0", None, 422, 42202),
        ("GET", "/schemas/ids/99", None, 404, 40403),
        ("GET", "/other", None, 404, 404),
        ("POST", "/subjects/none", {"schema": KEY}, 404, 40401),
        ("POST", "/subjects/t-value", {"schema": KEY}, 404, 40403),
        ("POST", "/subjects/t-value", {"schema": "{"}, 422, 42201),
        ("POST", "/subjects/t-value", {"schema": '{"name":"a","fields":[1]}'}, 422, 42201),
        ("POST", "/subjects/t-value/versions", {"schema": KEY}, 405, 405),
        ("DELETE", "/subjects/t-value", None, 405, 405),
    ],
)
def test_errors_have_confluents_codes(registry, method, path, body, status, code):
    answered, error = call(registry, path, method, json=body)
    assert (answered, error["error_code"]) == (status, code)


def test_the_demos_registry_answers_hundreds_of_look_ups_at_once_and_prints_nothing(capfd):
    with DemoRegistry() as registry, ThreadPoolExecutor(300) as threads:
        registry.register("t-key", KEY)
        replies = list(threads.map(call, [registry] * 300, ["/schemas/ids/1"] * 300))

    assert replies == [(200, {"schema": KEY})] * 300
    assert capfd.readouterr() == ("", "")


def test_clearing_starts_the_ids_anew(registry):
    registry.clear(first_id=100)
    assert registry.register("t-key", KEY) == 100
    assert call(registry, "/schemas/ids/1")[0] == 404


def test_stopping_closes_the_port_and_starting_restores_the_address(registry, capfd):
    url = registry.url + "/subjects"
    with requests.Session() as session:
        assert session.get(url, timeout=10).ok
        registry.stop()
        with pytest.raises(requests.ConnectionError):
            session.get(url, timeout=10)
        registry.start()
        assert session.get(url, timeout=10).json() == ["t-key", "t-value"]
    assert capfd.readouterr() == ("", "")


def test_the_record_set_schema_has_the_fields_in_wire_order():
    fields = avro.schema.parse(schemas.read("record_set")).fields
    order = "keySchemaVersion valueSchemaVersion projectId userId sourceId data"
    assert [field.name for field in fields] == order.split()
