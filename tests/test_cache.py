"""The refreshing cache. The clock is the test's."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.cache import Absent, RefreshingCache
from app.overload.deadline import Deadline
from tests.support.gateway import wait_for


class Service:
    def __init__(self):
        self.now, self.answer, self.loads = 100.0, "first", 0
        self.arrived, self.open = threading.Event(), threading.Event()
        self.open.set()
        self.cache = RefreshingCache(
            self.load, max_age_s=30, late=TimeoutError(), clock=lambda: self.now
        )

    def load(self, key):
        self.loads += 1
        answer = self.answer
        self.arrived.set()
        self.open.wait(30)
        if isinstance(answer, Exception):
            raise answer
        return answer


@pytest.fixture
def service():
    return Service()


def test_many_callers_share_one_load(service):
    with ThreadPoolExecutor(50) as callers:
        assert set(callers.map(service.cache.get, ["k"] * 200)) == {"first"}
    assert service.loads == 1


def test_hundreds_of_keys_can_be_loading_at_once(service):
    service.open.clear()
    loads = [service.cache.refresh(key) for key in range(500)]
    service.open.set()
    assert [load.result(30) or service.cache.peek(at).value for at, load in enumerate(loads)] == [
        "first"
    ] * 500


def test_values_that_were_loaded_together_are_refreshed_apart_and_before_they_expire(service):
    def loads_by(now):
        service.now, before = now, [service.cache.peek(key) for key in range(200)]
        for key, seen in enumerate(before):
            service.cache.get(key)
            if seen.refresh_at <= now:
                wait_for(lambda k=key, s=seen: service.cache.peek(k) is not s, "the refresh")
        return service.loads

    assert loads_by(100) == loads_by(114) == 200
    assert 200 < loads_by(120) < 400
    assert loads_by(126) == 400


def test_an_expired_value_is_replaced_before_it_is_served(service):
    service.cache.get("k")
    service.now, service.answer = 131, "second"
    assert service.cache.get("k") == "second"


def test_in_an_outage_the_old_value_is_served_but_never_as_confirmed(service):
    service.cache.get("k")
    service.now, service.answer = 131, OSError("down")

    assert (service.cache.get("k"), service.cache.healthy) == ("first", False)
    with pytest.raises(OSError, match="down"):
        service.cache.confirmed("k", since=131)
    with pytest.raises(OSError, match="down"):
        service.cache.get("k", or_stale=False)


def test_a_load_that_began_earlier_confirms_nothing(service):
    service.open.clear()
    service.cache.refresh("k")
    assert service.arrived.wait(10)
    service.now, service.answer = 101, "second"
    with ThreadPoolExecutor(1) as caller:
        confirmed = caller.submit(service.cache.confirmed, "k", since=101)
        service.open.set()
        assert confirmed.result() == "second"


def test_waits_for_several_values_share_one_deadline(service):
    service.open.clear()
    deadline = Deadline(0.2)
    for key in ("k", "l"):
        with pytest.raises(TimeoutError):
            service.cache.get(key, deadline)
        assert deadline.left_s <= 0
    service.open.set()
    assert service.cache.get("k") == "first"


def test_an_absence_drops_the_value_and_is_no_outage(service):
    service.cache.get("k")
    service.now, service.answer = 131, Absent()

    with pytest.raises(Absent):
        service.cache.get("k")
    assert service.cache.healthy
    service.now, service.answer = 131.1, "back"
    assert service.cache.confirmed("k", since=131.1) == "back"
