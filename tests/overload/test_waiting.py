"""The deadline, the queue for the CPU, and CoDel."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.cache import RefreshingCache
from app.overload import cpu
from app.overload.codel import CoDel
from app.overload.cpu import CpuQueue
from app.overload.deadline import Deadline, OutOfTime
from tests.support.gateway import wait_for


@pytest.fixture
def queue(monkeypatch):
    """Its permit passes on only when it is given back."""
    monkeypatch.setattr(cpu, "_PERMIT_S", 30)
    return CpuQueue()


def work(queue, deadline):
    queue.wait_for_permit(deadline)
    deadline.stop_working()
    return True


def test_only_waits_take_from_a_deadline():
    deadline = Deadline(0.1)
    time.sleep(0.15)
    with deadline.waiting() as first_s:
        time.sleep(first_s)
    with deadline.waiting() as second_s:
        assert (first_s, second_s) == (0.1, 0)


def test_a_wait_for_the_cpu_ends_at_the_deadline_and_shows_as_delay(queue):
    with ThreadPoolExecutor(1) as threads:
        queue.wait_for_permit(first := Deadline())
        second = threads.submit(work, queue, Deadline())
        wait_for(lambda: queue.delay_s(time.monotonic()) > 0.05, "the second to queue")
        with pytest.raises(OutOfTime):
            work(queue, Deadline(0.05))
        assert not second.done()
        first.stop_working()
        assert second.result()
    assert queue.delay_s(time.monotonic()) == 0


def test_no_permit_is_held_during_a_look_up(queue):
    may_answer, waiting = threading.Event(), []
    cache = RefreshingCache(lambda _: may_answer.wait(), max_age_s=9, late=TimeoutError())

    def look_up(deadline):
        queue.wait_for_permit(deadline)
        waiting.append(deadline)
        return cache.get("schema", deadline)

    with ThreadPoolExecutor(10) as threads:
        answers = threads.map(look_up, [Deadline() for _ in range(10)])
        wait_for(lambda: len(waiting) == 10, "every request to reach the cache", 5)
        may_answer.set()
        assert all(answers)


def test_a_long_batch_lets_a_short_one_pass():
    queue = CpuQueue()
    queue.wait_for_permit(Deadline())
    assert work(queue, Deadline())


def test_a_burst_is_taken_whole_however_long_its_queue_grows():
    codel = CoDel()
    assert not any(codel.refuses(0.2, now - 0.2, now) for now in (0.3, 0.8, 2.0, 6.0))


def test_new_posts_are_refused_from_an_interval_of_lateness_until_the_queue_has_drained():
    codel = CoDel()
    delays_s = {0.0: 0.6, 0.9: 0.4, 1.1: 0.6, 2.0: 2.0, 2.2: 2.1, 3.0: 0.6, 3.1: 0.5, 3.2: 0.6}
    refused = [now for now, delay_s in delays_s.items() if codel.refuses(now, delay_s, now)]
    assert refused == [2.2, 3.0]
