"""OpenTelemetry traces, through its own Flask instrumentation. It needs the `otel` extra.

The instrumentation records query strings, any headers that it is told to capture, and the texts of
exceptions. Those can hold a token or a value, so a span leaves with only what is listed here.
"""

import os
from collections.abc import Sequence
from importlib.metadata import entry_points

from flask import Flask, g
from opentelemetry.instrumentation.flask import FlaskInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import Span, SpanContext, Status

from app.config.telemetry import EXPORTERS
from app.proxy.context import Trace

_OWN_PREFIX = "sluicegate."
#: The names of both generations of the semantic conventions.
_SAFE_ATTRIBUTES = frozenset(
    {
        "http.route",
        *("http.method", "http.request.method"),
        *("http.status_code", "http.response.status_code", "error.type"),
        *("http.flavor", "network.protocol.version"),
        *("http.scheme", "url.scheme"),
        *("net.host.port", "server.port"),
    }
)


def install_tracing(app: Flask, exporters: Sequence[str]) -> None:
    """Call this in the web worker, before any hook that can refuse a request is registered."""
    resource = Resource.create({"process.pid": os.getpid()})
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "sluicegate"}))
    provider = TracerProvider(resource=resource)
    for name in exporters:
        exporter = entry_points(group=EXPORTERS)[name].load()()
        provider.add_span_processor(BatchSpanProcessor(_Redacting(exporter)))
    FlaskInstrumentor.instrument_app(  # type: ignore[no-untyped-call]
        app, tracer_provider=provider, response_hook=_describe, enable_commenter=False
    )


def _describe(span: Span | None, *_: object) -> None:
    """Add what ties a span to its line in the log. Participants' ids stay in the log."""
    trace: Trace | None = g.get("trace")
    if span is None or trace is None:
        return
    own: dict[str, str | int | float] = {"request_id": trace.request_id}
    if outcome := trace.outcome:
        own |= {"records": outcome.records, "queued_s": trace.queued_s, "kafka_s": trace.kafka_s}
        if outcome.topic and outcome.topic_exists:
            own["topic"] = outcome.topic
        if outcome.refusal:
            own["check"] = outcome.refusal.check
    span.set_attributes({_OWN_PREFIX + name: value for name, value in own.items()})


class _Redacting(SpanExporter):
    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export([_redacted(span) for span in spans])

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _redacted(span: ReadableSpan) -> ReadableSpan:
    attributes = {
        name: value
        for name, value in (span.attributes or {}).items()
        if name in _SAFE_ATTRIBUTES or name.startswith(_OWN_PREFIX)
    }
    return ReadableSpan(
        # Without a route, the name holds the path as it was sent.
        name=span.name if "http.route" in attributes else span.name.partition(" ")[0],
        context=_without_state(span.context),
        parent=_without_state(span.parent),
        resource=span.resource,
        attributes=attributes,
        kind=span.kind,
        status=Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def _without_state(context: SpanContext | None) -> SpanContext | None:
    """The trace state is a header's text."""
    if context is None:
        return None
    return SpanContext(context.trace_id, context.span_id, context.is_remote, context.trace_flags)
