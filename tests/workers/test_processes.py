"""The pool mends itself, or shows that it cannot."""

import logging
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import certifi
import pytest
from msgspec.structs import replace

from tests.support.gateway import ROOT, is_running, wait_for
from tests.workers.support import batch, config_for, failure_of, producer_pids
from workers.messages import Cause
from workers.pool.launcher import PoolStartError, usable_cpus
from workers.telemetry.log import KAFKA_LOGGER, RateLimit


@pytest.fixture
def pool(broker, start_pool):
    return start_pool(config_for(broker.bootstrap))


def test_a_killed_producer_fails_its_posts_at_once_and_is_replaced(broker, pool):
    client = pool.client()
    assert failure_of(client, batch("well")) is None
    broker.set_delay(1000)
    with ThreadPoolExecutor() as threads:
        post = threads.submit(failure_of, client, batch("well"))
        time.sleep(0.2)
        os.kill(producer_pids(pool)[0], signal.SIGKILL)
    assert post.result().cause is Cause.INTERRUPTED
    broker.set_delay(0)
    wait_for(lambda: failure_of(client, batch("well")) is None, "another producer")
    assert client.is_alive()


def test_a_producer_that_hangs_is_replaced(pool):
    (pid,) = producer_pids(pool)
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: not is_running(pid), "the producer to be killed", 40)
    wait_for(lambda: failure_of(pool.client(), batch("well")) is None, "another producer")


def test_a_pool_whose_producers_will_not_start_is_not_alive(broker, start_pool, tmp_path):
    authorities = shutil.copy(certifi.where(), tmp_path)
    tls = {"security.protocol": "SSL", "ssl.ca.location": authorities}
    pool = start_pool(config_for(broker.bootstrap, tls))
    client = pool.client()
    os.remove(authorities)
    os.kill(producer_pids(pool)[0], signal.SIGKILL)
    wait_for(lambda: not client.is_alive(), "the pool to give up", 90)
    assert failure_of(client, batch("well")).cause is Cause.UNAVAILABLE


def test_a_reload_under_load_fails_no_post_and_bad_settings_change_nothing(broker, pool):
    client, config, reloading = pool.client(), pool.config, True

    def post_until_told():
        failures = []
        while reloading:
            failures.append(failure_of(client, batch("well", key=None)))
            time.sleep(0.005)
        return failures

    with ThreadPoolExecutor() as threads:
        senders = [threads.submit(post_until_told) for _ in range(4)]
        try:
            smaller = replace(config, producer=config.producer | {"message.max.bytes": "5000"})
            pool.reconfigure(smaller)
            with pytest.raises(PoolStartError, match=r"kafka\.producer: .*no\.such"):
                pool.reconfigure(replace(config, producer=config.producer | {"no.such": "1"}))
        finally:
            reloading = False
    failures = [failure for sender in senders for failure in sender.result()]
    assert set(failures) == {None}
    assert len(broker.read("well")) == len(failures)
    assert (pool.config, client.limits("well").limit_bytes) == (smaller, 5000)


def test_posts_are_answered_while_nobody_reads_standard_error(broker):
    program = f"""
from tests.workers.support import *
from workers.pool.launcher import Pool
pool = Pool(config_for({broker.bootstrap!r}, {{"debug": "all"}}))
client = pool.client()
print(sum(failure_of(client, batch("well")) is None for _ in range(500)), flush=True)
pool.close()
"""
    command, (reading, writing) = [sys.executable, "-c", program], os.pipe()
    with open(reading, "rb"), open(writing, "wb") as errors:
        assert subprocess.check_output(command, cwd=ROOT, stderr=errors, timeout=60) == b"500\n"
        _, writable, _ = select.select([], [errors], [], 0)
        assert not writable, "The log never filled the pipe."


def test_an_absent_kafka_costs_a_few_lines(broker, start_pool, capfd):
    broker.set_running(False, 1)
    broker.set_running(False, 2)
    client = start_pool(config_for(broker.bootstrap, timeout_s=2)).client()
    assert failure_of(client, batch("well")).cause is Cause.TIMEOUT
    lines = capfd.readouterr().err.splitlines()
    assert 1 <= len(lines) <= 3
    assert "Connection refused" in lines[0]


def test_the_next_line_says_how_many_were_left_out():
    def line(kind):
        return KAFKA_LOGGER.makeRecord(KAFKA_LOGGER.name, logging.ERROR, "", 0, "%s", (kind,), None)

    limit = RateLimit(interval_s=0.2)
    assert [limit.filter(line(kind)) for kind in "aaab"] == [True, False, False, True]
    time.sleep(0.2)
    assert limit.filter(later := line("a"))
    assert later.getMessage() == "a (2 similar lines were left out)"


@pytest.mark.parametrize(
    ("group", "files", "is_limited"),
    [
        ("0::/system.slice/a.service", {"system.slice/a.service/cpu.max": "50000 100000"}, True),
        ("0::/system.slice/a.service", {"system.slice/cpu.max": "100000 100000"}, True),
        ("0::/system.slice/a.service", {"system.slice/b.service/cpu.max": "1 100000"}, False),
        ("0::/", {"cpu.max": "100000 100000"}, True),
        ("0::/", {"cpu.max": "max 100000"}, False),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "9", "cpu/a/cpu.cfs_period_us": "9"}, True),
    ],
)
def test_a_cpu_quota_is_seen(tmp_path, monkeypatch, group, files, is_limited):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cpus(tmp_path) == (1 if is_limited else 64)
