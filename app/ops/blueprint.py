"""The health routes, and the hook that reports every request."""

from functools import partial

from flask import Blueprint, Response, current_app, request
from flask.blueprints import BlueprintSetupState

from app.auth import key_health
from app.context import Trace, services, trace_of
from app.ops.log import log_request
from app.ops.metrics import WebMetrics
from app.publish.errors import Unavailable
from workers.messages import PoolError

_METRICS = "sluicegate.metrics"

bp = Blueprint("ops", __name__)


@bp.record_once
def _install(state: BlueprintSetupState) -> None:
    enabled = state.app.config["SETTINGS"].server.metrics_address and WebMetrics.is_possible()
    state.app.extensions[_METRICS] = WebMetrics() if enabled else None


def _kafka_report(status_when_down: int) -> Response:
    try:
        services().publisher.topics.cluster(fresh=True)
        state, status = "UP", 200
    except (PoolError, Unavailable):
        state, status = "DOWN", status_when_down
    # The Helm chart's probes look for this exact text.
    body = f'{{"status":"{state}","kafka":{{"status":"{state}"}}}}'
    headers = {"Retry-After": "1"} if status == 503 else None
    return Response(body, status, headers, content_type="application/json")


@bp.get("/health")
def health() -> Response:
    return _kafka_report(status_when_down=200)


@bp.get("/health/ready")
def ready() -> Response:
    return _kafka_report(status_when_down=503)


@bp.get("/health/live")
def live() -> Response:
    return Response('{"status":"UP"}', content_type="application/json")


@bp.after_app_request
def _report(reply: Response) -> Response:
    current = request._get_current_object()  # type: ignore[attr-defined]
    trace = trace_of(current.environ)
    reply.headers.add("X-Request-Id", trace.request_id)
    route = current.url_rule.endpoint.partition(".")[2] if current.url_rule else "none"
    topic = current.view_args.get("topic") if current.view_args else None
    metrics: WebMetrics | None = current_app.extensions[_METRICS]
    if metrics:
        publisher = services().publisher
        keys = not any(source.error for source in key_health())
        metrics.set_health(
            topics=publisher.topics.healthy, schemas=publisher.catalog.healthy, keys=keys
        )
    finish = partial(_finish, trace, metrics, current.method, route, topic, reply.status_code)
    if reply.is_streamed:
        reply.call_on_close(finish)
    else:
        finish()
    return reply


def _finish(
    trace: Trace,
    metrics: WebMetrics | None,
    method: str,
    route: str,
    topic: str | None,
    status: int,
) -> None:
    log_request(trace, method, route, topic, status)
    if metrics:
        metrics.count(trace, route, status)
