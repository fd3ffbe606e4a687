"""The health routes, and the hooks that time, log and count every request."""

import time

from flask import Blueprint, Response

from app.auth.blueprint import public
from app.current import this_g, this_request
from app.errors import Unavailable
from app.overload.deadline import Deadline
from app.proxy.context import current_deadline, new_deadline, new_trace, services
from app.proxy.metrics import count_request
from app.proxy.request_log import log_request
from workers.messages import PoolError

#: A probe gives up sooner than a phone does.
_PROBE_WAIT_S = 3.0

bp = Blueprint("ops", __name__)


def _kafka_report(status_when_down: int) -> Response:
    deadline = Deadline(min(_PROBE_WAIT_S, current_deadline().left_s))
    try:
        services().pipeline.topics.cluster(deadline, fresh=True)
        services().blocks.wait_until_current(deadline)
        state, status = "UP", 200
    except (PoolError, Unavailable):
        state, status = "DOWN", status_when_down
    # The Helm chart's probes look for this exact text.
    body = f'{{"status":"{state}","kafka":{{"status":"{state}"}}}}'
    headers = {"Retry-After": "1"} if status == 503 else None
    return Response(body, status, headers, content_type="application/json")


@bp.get("/health")
@public()
def health() -> Response:
    return _kafka_report(status_when_down=200)


@bp.get("/health/ready")
@public()
def ready() -> Response:
    return _kafka_report(status_when_down=503)


@bp.get("/health/live")
@public()
def live() -> Response:
    state, status = ("UP", 200) if services().kafka.is_alive() else ("DOWN", 503)
    return Response(f'{{"status":"{state}"}}', status, content_type="application/json")


@bp.before_app_request
def _begin() -> None:
    g = this_g()
    trace = g.trace = new_trace(this_request().environ)
    g.deadline = new_deadline(trace.queued_s)


@bp.after_app_request
def _report(reply: Response) -> Response:
    # A stream ends after the request's context has, so its values are kept at hand.
    g, request, gateway = this_g(), this_request(), services()
    reply.headers.add("X-Request-Id", g.trace.request_id)
    route = (request.endpoint or "none").rpartition(".")[2]
    topic = (request.view_args or {}).get("topic")

    def finish() -> None:
        trace, status = g.trace, reply.status_code
        log_request(trace, g.get("sender"), request.environ, route, topic, status)
        count_request(gateway, route, status, time.monotonic() - trace.started_at)

    if reply.is_streamed:
        reply.call_on_close(finish)
    else:
        finish()
    return reply
