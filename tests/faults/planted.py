"""A gateway with the deliberate fault that PLANTED names. The harness must catch each."""

import itertools
import os

from flask import request
from msgspec.structs import replace

from app.server.handover import served_app
from workers.messages import Delivered
from workers.pool.client import PoolClient

_FAULT = os.environ["PLANTED"]
_produce = PoolClient.produce
_posts = itertools.count(1)


def _spoil(run):
    if _FAULT == "schema id":
        return replace(run, values=[value[:4] + b"\x7f" + value[5:] for value in run.values])
    if _FAULT == "project":
        return replace(run, key=run.key.replace(b"study", b"other"))
    if _FAULT == "source":
        return replace(run, key=run.key.replace(b"watch", b"other"))
    return run


def _produce_badly(client, batch, deadline):
    if next(_posts) % 5:
        return _produce(client, batch, deadline)
    if _FAULT == "500":
        raise RuntimeError("planted")
    if _FAULT in ("200 unstored", "204 unstored"):
        request.environ["planted"] = True
        return Delivered([(0, 0, batch.records)])
    if _FAULT == "twice":
        _produce(client, replace(batch, retry=None), deadline)
    return _produce(client, replace(batch, runs=[_spoil(run) for run in batch.runs]), deadline)


PoolClient.produce = _produce_badly
app = served_app()


@app.after_request
def _change_status(reply):
    if _FAULT == "204 unstored" and "planted" in request.environ:
        reply.status_code = 204
    return reply
