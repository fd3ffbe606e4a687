"""Traces from real gunicorn workers, at a collector on loopback."""

import json
import signal

import pytest
import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from app.config.telemetry import read_trace_exporters
from tests.support.daemon import unused_port
from tests.support.gateway import Gateway, wait_for
from tests.support.services import Service
from tests.support.site import key, pulse

SECRET = "hunter2"
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
#: A view that fails in a way that no handler of the gateway's sees.
FAILING_APP = f"""
from app.server.handover import served_app
app = served_app()
@app.after_request
def fail(reply):
    from flask import request
    if "X-Fail" in request.headers:
        raise ValueError("{SECRET}")
    return reply
app.config["PROPAGATE_EXCEPTIONS"] = True
"""


class Collector(Service):
    def __init__(self):
        super().__init__()
        self.bodies = []

    def answer(self, request):
        assert request.path == ("v1", "traces")
        self.bodies.append(request.body)
        return 200, {}

    def spans(self):
        """Each span, with its attributes and those of its resource."""
        return [
            (span, attributes(span) | attributes(group.resource))
            for body in self.bodies
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]


def attributes(message):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in message.attributes}


@pytest.fixture
def collector():
    with Collector() as running:
        yield running


def environment(url, **more):
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        "OTEL_PYTHON_FLASK_EXCLUDED_URLS": "health",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    } | more


def post(gateway, topic, headers, *values, query="", **members):
    url = f"{gateway.url}/topics/{topic.name}{query}"
    return requests.post(
        url, json.dumps(topic.batch(*values, **members)), headers=headers, timeout=30
    )


def test_a_post_joins_its_callers_trace_and_is_sent_at_shutdown(site, topic, collector, tmp_path):
    env = environment(collector.url, OTEL_BSP_SCHEDULE_DELAY="600000")
    headers = site.headers() | {"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"}

    with Gateway(tmp_path, site.gateway_file(), env=env) as gateway:
        reply = post(gateway, topic, headers, pulse(), pulse())
        workers = gateway.processes()["web"]
        gateway.master.send_signal(signal.SIGTERM)
        gateway.master.wait(60)

    ((span, said),) = collector.spans()
    assert (span.name, span.trace_id.hex()) == ("POST /kafka/topics/<topic>", TRACE_ID)
    assert said["process.pid"] in workers and said["service.name"] == "sluicegate"
    assert (said["sluicegate.topic"], said["sluicegate.records"]) == (topic.name, 2)
    assert said["sluicegate.request_id"] == reply.headers["X-Request-Id"]
    assert said["http.status_code"] == 200


def test_no_span_holds_a_token_or_a_value(site, topic, collector, tmp_path):
    (tmp_path / "failing.py").write_text(FAILING_APP)
    env = environment(
        collector.url,
        PYTHONPATH=str(tmp_path),
        OTEL_SERVICE_NAME="door",
        OTEL_SEMCONV_STABILITY_OPT_IN="http/dup",
        OTEL_INSTRUMENTATION_HTTP_CAPTURE_HEADERS_SERVER_REQUEST=".*",
        OTEL_INSTRUMENTATION_HTTP_CAPTURE_HEADERS_SERVER_RESPONSE=".*",
    )
    headers = site.headers() | {
        "Cookie": f"authorizationBearer={SECRET}",
        "User-Agent": SECRET,
        "traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01",
        "tracestate": f"vendor={SECRET}",
    }
    record = {"key": {"data": key()}, "value": {"data": pulse(SECRET)}}

    with Gateway(tmp_path, site.gateway_file(), env=env, app="failing:app") as gateway:
        stream = f"{gateway.url}/v3/clusters/c/topics/{topic.name}/records"
        as_json = headers | {"Content-Type": "application/json"}
        replies = [
            post(gateway, topic, headers, pulse(), query=f"?access_token={SECRET}"),
            post(gateway, topic, headers, pulse(), key=key() | {"userId": [SECRET]}),
            post(gateway, topic, headers, pulse(SECRET)),
            post(gateway, topic, headers, pulse(), key=key(SECRET)),
            post(gateway, topic, headers | {"Authorization": f"Bearer {SECRET}"}, pulse()),
            post(gateway, topic, headers | {"X-Fail": "1"}, pulse()),
            requests.get(f"{gateway.url}/topics/{SECRET}", headers=headers, timeout=30),
            requests.get(f"{gateway.url}/{SECRET}", headers=headers, timeout=30),
            requests.post(stream, json.dumps(record), headers=as_json, timeout=30),
        ]
        wait_for(lambda: len(collector.spans()) >= len(replies), "a span for each request")

    assert [reply.status_code for reply in replies] == [200, 422, 200, 403, 401, 500, 404, 404, 200]
    assert len(collector.spans()) == len(replies)
    exported = b"".join(collector.bodies).decode("latin-1")
    assert SECRET not in exported and headers["Authorization"][-20:] not in exported
    checks = {said.get("sluicegate.check") for _, said in collector.spans()}
    assert {"invalid_record", "forbidden", "token_rejected"} <= checks
    assert {said["service.name"] for _, said in collector.spans()} == {"door"}
    assert "Failed to detach" not in gateway.log.read_text()


def test_a_collector_that_is_down_fails_no_post(site, topic, tmp_path):
    env = environment(f"http://127.0.0.1:{unused_port()}", OTEL_EXPORTER_OTLP_TIMEOUT="1")

    with Gateway(tmp_path, site.gateway_file(), env=env) as gateway:
        statuses = {post(gateway, topic, site.headers(), pulse()).status_code for _ in range(20)}

    assert statuses == {200} and len(topic.messages()) == 20


def test_ignored_variables_are_named_once_and_not_quoted(site, tmp_path):
    env = {"SENTRY_DSN": f"http://{SECRET}@127.0.0.1:1/1", "OTEL_SERVICE_NAME": SECRET}

    with Gateway(tmp_path, site.gateway_file(), env=env) as gateway:
        pass

    log = gateway.log.read_text()
    assert [log.count(text) for text in (*env, SECRET)] == [1, 1, 0]


ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("environ", "exporters", "said"),
    [
        ({}, (), ""),
        (ENDPOINT, ("otlp_proto_http",), ""),
        ({"OTEL_TRACES_EXPORTER": "OTLP, console"}, ("otlp_proto_http", "console"), ""),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "True"}, (), ""),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, (), ""),
        ({"OTEL_METRICS_EXPORTER": "none", "OTEL_SERVICE_NAME": ""}, (), ""),
        ({"OTEL_COLLECTOR_SERVICE_HOST": "a", "OTEL_COLLECTOR_PORT_4318_TCP": "b"}, (), ""),
        ({"OTEL_SERVICE_NAME": "door"}, (), "neither OTEL_TRACES_EXPORTER"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, (), "the trace exporter zipkin"),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, (), "OTLP protocol"),
        (ENDPOINT | {"OTEL_LOGS_EXPORTER": "otlp"}, ("otlp_proto_http",), "OTEL_LOGS_EXPORTER"),
    ],
)
def test_the_variables_choose_the_exporters(environ, exporters, said):
    warnings = []

    assert read_trace_exporters(environ, warnings) == exporters
    assert len(warnings) == bool(said) and said in "".join(warnings)
