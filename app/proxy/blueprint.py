"""The blueprint itself, and the checks with which its routes begin."""

from typing import Any, cast

from flask import Blueprint, Flask, current_app
from flask.blueprints import BlueprintSetupState

from app.auth import Sender, current_sender
from app.context import Services, Trace, trace_of
from app.ingest.submission import Submission
from app.proxy.gate import Gate, Ticket
from app.proxy.lean import trim
from app.proxy.replies import failure_reply

_GATE = "sluicegate.gate"

bp = Blueprint("proxy", __name__)
bp.app_errorhandler(Exception)(failure_reply)


@bp.record_once
def _install(state: BlueprintSetupState) -> None:
    state.app.extensions[_GATE] = Gate(state.app.config["SETTINGS"].server.threads)
    trim(cast(Flask, state.app))


def authenticate(trace: Trace) -> Sender:
    sender = trace.author = current_sender()
    return sender


def admit(environ: dict[str, Any], services: Services, topic: str) -> tuple[Ticket, Submission]:
    """Token, scope, a place at the gate, topic: all before the body is touched."""
    trace = trace_of(environ)
    sender = authenticate(trace)
    sender.require_write()
    gate: Gate = current_app.extensions[_GATE]
    ticket = gate.enter(sender.identity)
    try:
        services.publisher.topics.partitions(topic)
    except BaseException:
        ticket.close()
        raise
    trace.submission = Submission(topic, sender, trace.request_id, ticket.charge)
    return ticket, trace.submission
