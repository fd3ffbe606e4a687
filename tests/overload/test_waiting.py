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


def test_posts_get_the_cpu_in_the_order_in_which_they_came(queue):
    def work_as(number):
        queue.wait_for_permit(deadline := Deadline())
        served.append(number)
        deadline.stop_working()

    served = []
    queue.wait_for_permit(first := Deadline())
    with ThreadPoolExecutor(20) as threads:
        for number in range(20):
            threads.submit(work_as, number)
            wait_for(lambda n=number: len(queue._line) > n, "it to queue")
        first.stop_working()
        work_as(20)
    assert served == list(range(21))


def refused_at(delays_s):
    codel = CoDel()
    return [now for now, delay_s in delays_s.items() if codel.refuses(delay_s, now)]


def test_a_queue_that_drains_within_the_interval_is_a_burst():
    assert refused_at({0.0: 0.3, 0.9: 5.0, 1.0: 0.2, 1.1: 0.3, 2.0: 1.0}) == []


def test_overload_holds_the_queue_at_its_target_until_an_interval_passes_with_no_refusal():
    delays_s = {0.0: 0.3, 1.1: 1.4, 1.5: 0.3, 1.6: 0.2, 1.7: 0.3, 1.8: 0.2, 2.8: 0.3}
    assert refused_at(delays_s) == [1.1, 1.5, 1.7]
