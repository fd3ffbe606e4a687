"""The `OTEL_*` and `SENTRY_*` variables, which RADAR-Gateway's operators may have set."""

import re
from collections.abc import Mapping
from importlib.metadata import entry_points

#: The group in which OpenTelemetry's packages register their span exporters.
EXPORTERS = "opentelemetry_traces_exporter"

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
#: Kubernetes makes such variables for a Service that is named otel-collector, say.
_SERVICE_LINK = re.compile(r"_SERVICE_HOST$|_PORT(_|$)")
_UNUSED = (
    "OTEL_INSTRUMENTATION_HTTP_CAPTURE_HEADERS",
    "OTEL_LOGS_EXPORTER",
    "OTEL_METRICS_EXPORTER",
)


def read_trace_exporters(environ: Mapping[str, str], warnings: list[str]) -> tuple[str, ...]:
    """Return the names of the exporters to use, and warn of variables that will do nothing."""
    if environ.get("SENTRY_DSN"):
        warnings.append("SENTRY_DSN is ignored: errors are written to standard error")
    given = {
        name: value.strip().lower()
        for name, value in sorted(environ.items())
        if name.startswith("OTEL_") and value.strip() and not _SERVICE_LINK.search(name)
    }
    if given.get("OTEL_SDK_DISABLED") == "true" or given.get("OTEL_TRACES_EXPORTER") == "none":
        return ()
    # To turn a signal off is what the gateway does anyway.
    asked = [name for name, value in given.items() if value != "none"]
    if not asked:
        return ()
    exporters, obstacle = _exporters(given)
    if obstacle:
        warnings.append(f"ignored, since {obstacle}: {', '.join(asked)}")
        return ()
    if unused := [name for name in asked if name.startswith(_UNUSED)]:
        warnings.append(f"ignored, since only traces without headers are sent: {', '.join(unused)}")
    return exporters


def _exporters(given: Mapping[str, str]) -> tuple[tuple[str, ...], str | None]:
    """Return the exporters that were asked for, and the reason if they cannot be used."""
    if not entry_points(group="opentelemetry_instrumentor", name="flask"):
        return (), "the extra sluicegate[otel] is not installed"
    # Nothing is sent to a default address unless traces were asked for.
    default = "otlp" if any(name in given for name in _ENDPOINTS) else ""
    names = given.get("OTEL_TRACES_EXPORTER", default).replace(",", " ").split()
    if not names:
        return (), "neither OTEL_TRACES_EXPORTER nor OTEL_EXPORTER_OTLP_ENDPOINT is set"
    protocol = given.get("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    protocol = given.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocol)
    if "otlp" in names and protocol not in _OTLP_EXPORTERS:
        return (), "the OTLP protocol is neither http/protobuf nor grpc"
    exporters = tuple(_OTLP_EXPORTERS[protocol] if name == "otlp" else name for name in names)
    if missing := [name for name in exporters if not entry_points(group=EXPORTERS, name=name)]:
        return (), f"no installed package has the trace exporter {missing[0]}"
    return exporters, None
