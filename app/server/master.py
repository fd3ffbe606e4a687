"""gunicorn's settings, and the hooks with which its master keeps the producer pool."""

import gc
import os
import sys
from dataclasses import replace
from typing import Any

from gunicorn.errors import HaltServer

from app import gateway
from app.config import Settings
from app.ingest.pool_config import pool_config
from workers import metrics
from workers.pool import METRICS_VARIABLE, Pool, PoolStartError, usable_cpus

_MOST_DEFAULT_WORKERS = 16


def gunicorn_settings() -> dict[str, Any]:
    """gunicorn calls for these at start-up and on each SIGHUP."""
    settings = gateway.inherited.settings = _settings(gateway.inherited.settings)
    server = settings.server
    host = f"[{server.host}]" if ":" in server.host else server.host
    return {
        "bind": f"{host}:{server.port}",
        "workers": _web_workers(),
        "worker_class": "app.server.worker.Worker",
        "threads": server.threads,
        "worker_connections": server.threads + 1000,
        # Longer than a proxy's, so that the proxy is the one to close an idle connection.
        "keepalive": 75,
        # An upload and its delivery may both have just begun.
        "graceful_timeout": int(server.upload_timeout_s + server.request_timeout_s) + 5,
        # A token that lists many sources or roles can pass the default of 8190.
        "limit_request_field_size": 32 * 1024,
        # No forwarded header is honoured, so there is no need to ask who sent one.
        "forwarded_allow_ips": "*",
        "forwarder_headers": "",
        "secure_scheme_headers": {},
        "control_socket_disable": True,
        "on_starting": _start_pool,
        "pre_fork": _share_memory,
        "child_exit": _count_exit,
        "on_exit": _stop_pool,
    }


def _settings(running: Settings | None) -> Settings:
    settings = gateway.announced_settings(running)
    if running is None or pool_config(settings) == pool_config(running):
        return settings
    note = "changes to kafka, retries.window and server.metricsAddress need a restart"
    print(f"sluicegate: {note}", file=sys.stderr)
    server = replace(settings.server, metrics_address=running.server.metrics_address)
    return replace(settings, server=server)


def _web_workers() -> int:
    given = os.environ.get("WEB_CONCURRENCY")
    if given is None:
        return min(max(2, usable_cpus()), _MOST_DEFAULT_WORKERS)
    if not (given.strip().isdecimal() and int(given) > 0):
        sys.exit("sluicegate: WEB_CONCURRENCY must be a whole number above 0")
    return int(given)


def _start_pool(arbiter: Any) -> None:
    settings = gateway.inherited.settings
    assert settings
    if arbiter.cfg.is_ssl or arbiter.cfg.preload_app:
        sys.exit("sluicegate: gunicorn's certfile and preload_app are not supported")
    try:
        pool = arbiter.pool = gateway.inherited.pool = Pool(pool_config(settings))
    except PoolStartError as error:
        sys.exit(f"sluicegate: {error}")
    if settings.server.metrics_address:
        os.environ[METRICS_VARIABLE] = pool.directory
    manage_workers = arbiter.manage_workers

    def watch_pool() -> None:
        if not pool.is_alive():
            raise HaltServer("The producer pool's supervisor has ended", 1)
        manage_workers()

    # The master calls this on every turn of its loop, and has no hook for a child of ours.
    arbiter.manage_workers = watch_pool


def _share_memory(arbiter: Any, worker: Any) -> None:
    # A collection writes to every object, which would copy the master's pages into each worker.
    gc.freeze()


def _count_exit(arbiter: Any, worker: Any) -> None:
    if arbiter.pool.config.metrics_address and arbiter.pool.is_alive():
        metrics.forget_process(worker.pid)
        # A worker that was asked to stop has been replaced already, or is not going to be.
        if arbiter.LISTENERS and len(arbiter.WORKERS) < arbiter.num_workers:
            metrics.count_restart("web")


def _stop_pool(arbiter: Any) -> None:
    arbiter.pool.close()
