"""gunicorn's settings, and the hooks with which its master keeps the producer pool."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from gunicorn.glogging import Logger
from msgspec.structs import replace

from app.config import ConfigError, Settings, load_settings
from app.pool import pool_config
from app.quotas import Buckets
from app.server import handover
from workers.pool.launcher import Pool, PoolStartError, usable_cpus
from workers.telemetry import metrics
from workers.telemetry.log import NonBlockingHandler, configure_logging
from workers.tuning import own_cpu, tune_process

log = logging.getLogger(__name__)

#: An idle connection takes no thread, and only a few kilobytes.
_MAX_IDLE_CONNECTIONS = 8192
_MEMORY_FOLDER = "/dev/shm"
_MAX_DEFAULT_WORKERS = 16
#: How long a stopping worker waits for uploads, unless `server.uploadTimeout` is set.
_USUAL_UPLOAD_S = 60


@dataclass(slots=True)
class _Master:
    """What lasts through reloads, each of which runs gunicorn.conf.py anew."""

    settings: Settings | None = None
    pool: Pool | None = None
    buckets: Buckets = field(default_factory=Buckets)


_master = _Master()


class NonBlockingLogger(Logger):  # type: ignore[misc]
    """gunicorn's own logs, whose lines for standard output and error go the way of ours."""

    def setup(self, cfg: Any) -> None:
        for each in (self.error_log, self.access_log):
            each.handlers = [h for h in each.handlers if not isinstance(h, NonBlockingHandler)]
        super().setup(cfg)
        for each in (self.error_log, self.access_log):
            for at, handler in enumerate(each.handlers):
                if (stream := getattr(handler, "stream", None)) in (sys.stdout, sys.stderr):
                    each.handlers[at] = NonBlockingHandler(1 if stream is sys.stdout else 2)
                    each.handlers[at].setFormatter(handler.formatter)


def gunicorn_settings() -> dict[str, Any]:
    """gunicorn calls for these at start-up and on each SIGHUP."""
    # The web workers inherit this, and would also inherit a heap for each of the master's threads.
    tune_process()
    configure_logging()
    settings = _master.settings = _settings(_master.settings)
    server = settings.server
    host = f"[{server.host}]" if ":" in server.host else server.host
    return {
        "bind": f"{host}:{server.port}",
        "workers": _web_workers(),
        "worker_class": "app.server.worker.Worker",
        "threads": server.threads,
        "worker_connections": server.threads + _MAX_IDLE_CONNECTIONS,
        "backlog": 4096,
        "logger_class": NonBlockingLogger,
        # The event loop touches its heartbeat file on every turn, so it must not be on a disk.
        "worker_tmp_dir": _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None,
        # Longer than a proxy's, so that the proxy is the one to close an idle connection.
        "keepalive": 75,
        # An upload and its delivery may both have just begun.
        "graceful_timeout": int(server.upload_timeout_s or _USUAL_UPLOAD_S) + 15,
        # A token that lists many sources or roles can pass the default of 8190.
        "limit_request_field_size": 32 * 1024,
        # No forwarded header is honoured, so there is no need to ask who sent one.
        "forwarded_allow_ips": "*",
        "forwarder_headers": "",
        "secure_scheme_headers": {},
        "control_socket_disable": True,
        "on_starting": _start_pool,
        # gunicorn's own would prepare a debug line with the path of every request.
        "pre_request": lambda worker, request: None,
        "pre_fork": _before_fork,
        "post_fork": _after_fork,
        "worker_exit": _announce_exit,
        "child_exit": _count_exit,
        "on_exit": _stop_pool,
    }


def _settings(running: Settings | None) -> Settings:
    """Read the file, and say what in it is ignored. A bad one ends start-up, but not a reload."""
    try:
        settings = load_settings()
    except ConfigError as error:
        if running is None:
            sys.exit(f"sluicegate: {error}")
        log.error("keeping the running settings: %s", error)
        return running
    for warning in settings.warnings:
        log.warning("%s", warning)
    return settings if running is None else _reload_pool(settings, running)


def _reload_pool(settings: Settings, running: Settings) -> Settings:
    """Give the pool the new Kafka settings. Return the settings that are then in force."""
    if not _master.pool:
        return settings
    wanted = pool_config(settings)
    try:
        _master.pool.reconfigure(wanted)
    except PoolStartError as error:
        log.error("keeping the running Kafka settings: %s", error)
        settings = replace(settings, kafka=running.kafka)
    else:
        if _master.pool.config != wanted:
            names = "kafka.producers, kafka.topicPrefix, retries.window and server.metricsAddress"
            log.warning("changes to %s need a restart", names)
    server = replace(settings.server, metrics_address=running.server.metrics_address)
    kafka = replace(settings.kafka, topic_prefix=running.kafka.topic_prefix)
    return replace(settings, server=server, kafka=kafka)


def _web_workers() -> int:
    given = os.environ.get("WEB_CONCURRENCY")
    if given is None:
        return min(max(2, usable_cpus()), _MAX_DEFAULT_WORKERS)
    if not (given.strip().isdecimal() and int(given) > 0):
        sys.exit("sluicegate: WEB_CONCURRENCY must be a whole number above 0")
    return int(given)


def _start_pool(arbiter: Any) -> None:
    settings = _master.settings
    assert settings
    if arbiter.cfg.is_ssl or arbiter.cfg.preload_app:
        sys.exit("sluicegate: gunicorn's certfile and preload_app are not supported")
    try:
        pool = _master.pool = Pool(pool_config(settings))
    except PoolStartError as error:
        sys.exit(f"sluicegate: {error}")
    if settings.server.metrics_address:
        metrics.connect(pool.telemetry)
    threading.Thread(target=_stop_without, args=(pool,), name="pool watch", daemon=True).start()


def _stop_without(pool: Pool) -> None:
    """Stop the gateway once its pool has ended, so that whatever runs it starts it anew."""
    while pool.is_alive():
        time.sleep(0.5)
    if _master.pool:
        os.kill(os.getpid(), signal.SIGTERM)


def _before_fork(arbiter: Any, worker: Any) -> None:
    taken = [other.cpu for other in arbiter.WORKERS.values()]
    worker.cpu = own_cpu(arbiter.num_workers, taken)
    # A collection writes to every object, which would copy the master's pages into each worker.
    gc.freeze()


def _after_fork(arbiter: Any, worker: Any) -> None:
    assert _master.pool
    client = _master.pool.client()
    handover.inherited = handover.Inheritance(_master.settings, client, _master.buckets)
    if worker.cpu is not None:
        with suppress(OSError):
            os.sched_setaffinity(0, {worker.cpu})


def _announce_exit(arbiter: Any, worker: Any) -> None:
    """A worker ends with status 0 if it was asked to stop, or has served its `max_requests`."""
    if isinstance(ending := sys.exception(), SystemExit) and not ending.code:
        metrics.announce_exit()


def _count_exit(arbiter: Any, worker: Any) -> None:
    metrics.process_ended(worker.pid, "web")


def _stop_pool(arbiter: Any) -> None:
    pool, _master.pool = _master.pool, None
    assert pool
    has_failed = not pool.is_alive()
    pool.close()
    if has_failed:
        log.critical("The producer pool's supervisor has ended")
        sys.exit(1)
