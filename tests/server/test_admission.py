"""The rationing of a web worker's memory, CPU turns and shares, without any server."""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from app.cache import RefreshingCache
from app.errors import Overloaded
from app.overload import cpu as turns
from app.overload.caps import Admission
from tests.support.gateway import wait_for

MIB = 1024 * 1024
USUAL = turns.Rank.USUAL


@pytest.fixture
def admission():
    return Admission(1536, wait_for_pool=lambda: None)


def enter(admission, sender="ana", topic="steps", queued_s=0.0, **options):
    return admission.enter(sender, topic, queued_s, **options)


def fill(make):
    """Call `make` with 0, 1, 2 and so on until it is refused. Return what it has made."""
    made = []
    with pytest.raises(Overloaded):
        for number in range(10_000):
            made.append(make(number))
    return made


@pytest.fixture
def busy_cpu(admission):
    """Every turn is taken until the returned event is set."""
    may_end, holding = threading.Event(), threading.Barrier(3)

    def hold(sender):
        with enter(admission, sender) as slot, slot.cpu_turn(math.inf):
            holding.wait()
            may_end.wait()

    with ThreadPoolExecutor(2) as threads:
        threads.map(hold, "ab")
        holding.wait(10)
        yield may_end
        may_end.set()


def test_one_worker_holds_a_thousand_slow_uploads_of_one_sender(admission):
    for _ in range(1000):
        enter(admission).charge(65_000)


@pytest.mark.parametrize("shared", ["sender", "topic"])
def test_the_last_places_are_kept_from_one_sender_or_topic(admission, shared):
    slots = fill(lambda n: enter(admission, **{"sender": f"{n}", "topic": f"{n}", shared: "one"}))
    enter(admission, "other", "other").close()
    slots.pop().close()
    enter(admission, **{shared: "one"})


def test_streams_and_posts_do_not_take_each_others_places(admission):
    streams = fill(lambda n: enter(admission, f"s{n}", f"s{n}", is_stream=True))
    posts = fill(lambda n: enter(admission, f"p{n}", f"p{n}"))
    assert (len(streams), len(posts)) == (256, 1184)


def test_large_posts_cannot_starve_small_ones_or_the_oldest(admission):
    oldest, second, third = (enter(admission, sender) for sender in "abc")
    oldest.charge(30 * MIB)
    with pytest.raises(Overloaded):
        second.charge(30 * MIB)
    second.close()
    oldest.charge(100 * MIB)
    third.charge(MIB)
    oldest.close()
    third.charge(40 * MIB)


def test_many_small_posts_are_bounded_too_and_give_all_their_memory_back(admission):
    for _ in range(2):
        with ExitStack() as stack:
            held = fill(lambda _: stack.enter_context(enter(admission)).charge(MIB))
            assert len(held) == 84
            stack.enter_context(enter(admission, "other")).charge(MIB // 2)


def test_replies_that_are_not_read_count_as_memory(admission):
    sent = admission.hold_reply(48 * MIB)
    enter(admission, "oldest").charge(2 * MIB)
    with pytest.raises(Overloaded), enter(admission) as slot:
        slot.charge(2 * MIB)
    sent()
    enter(admission).charge(2 * MIB)


def test_a_late_burst_is_taken_but_a_standing_queue_is_not(admission, monkeypatch):
    start = time.monotonic()

    def sheds(at_s, late_s):
        monkeypatch.setattr(time, "monotonic", lambda: start + at_s)
        return admission.sheds(start + at_s - late_s, late_s, 0)

    assert [sheds(at_s, late_s=at_s) for at_s in (0.6, 1.0, 2.0, 3.0)] == [False] * 4
    assert [sheds(3.1, 0.4), sheds(3.2, 0.6), sheds(4.3, 0.6)] == [False] * 3
    assert sheds(5.0, 0.6)
    # While the flood lasts, much less is late.
    assert [sheds(5.1, 0.2), sheds(5.2, 0.05), sheds(6.2, 0.2)] == [True, False, False]


def test_a_post_whose_client_has_surely_given_up_is_not_started(admission):
    enter(admission, queued_s=3)
    with pytest.raises(Overloaded):
        enter(admission, queued_s=9)


def test_a_wait_for_the_cpu_ends_at_the_deadline_and_is_counted(admission, busy_cpu):
    slot = enter(admission, queued_s=0.1)
    with pytest.raises(Overloaded), slot.cpu_turn(time.monotonic() + 0.2):
        pass
    assert slot.queued_s >= 0.3
    busy_cpu.set()
    with slot.cpu_turn(math.inf):
        pass


def test_a_busy_senders_backlog_refuses_only_that_sender(admission, busy_cpu):
    def work(slot):
        with slot.cpu_turn(math.inf):
            pass

    slots = [enter(admission, "hog") for _ in range(6)]
    with ThreadPoolExecutor(1) as threads:
        threads.submit(work, slots[-1])
        time.sleep(1.5)
        with pytest.raises(Overloaded):
            enter(admission, "hog")
        enter(admission, "other")
        busy_cpu.set()


def test_no_turn_is_held_during_a_look_up(admission):
    may_answer, waiting = threading.Event(), []
    cache = RefreshingCache(lambda _: may_answer.wait(), max_age_s=9, wait_s=30, late=Overloaded())

    def look_up(sender):
        with enter(admission, sender) as slot, slot.cpu_turn(math.inf):
            waiting.append(sender)
            return cache.get("schema")

    with ThreadPoolExecutor(10) as threads:
        answers = threads.map(look_up, "abcdefghij")
        wait_for(lambda: len(waiting) == 10, "every request to reach the cache")
        may_answer.set()
        assert all(answers)


def test_long_batches_let_a_short_one_pass():
    queue, has_passed, holding = (
        turns.TurnQueue(lambda: None),
        threading.Event(),
        threading.Barrier(3),
    )

    def long_batch(turn):
        with turn.until(math.inf):
            holding.wait()
            while not has_passed.wait(0.01):
                turn.share()

    with ThreadPoolExecutor(2) as threads:
        threads.map(long_batch, [turns.Turn(queue, USUAL), turns.Turn(queue, USUAL)])
        holding.wait(10)
        try:
            with turns.Turn(queue, USUAL).until(math.inf):
                assert not has_passed.is_set()
        finally:
            has_passed.set()


def test_a_long_queue_is_borne_in_a_burst_but_not_in_a_flood_that_lasts(admission, monkeypatch):
    start = time.monotonic()

    def sheds(at_s, backlog_s, unstarted=0):
        monkeypatch.setattr(time, "monotonic", lambda: start + at_s)
        monkeypatch.setattr(turns.TurnQueue, "backlog_s", lambda *_: backlog_s)
        return admission.sheds(start + at_s, 0.0, unstarted)

    assert [sheds(0.0, 4), sheds(0.05, 6)] == [False, False]
    assert [sheds(0.1, 6), sheds(0.2, 4)] == [True, False]
    assert [sheds(0.9, 6), sheds(1.5, 2), sheds(1.6, 0.5)] == [True, True, False]
    assert not sheds(3.0, 4)
    monkeypatch.setattr(turns.TurnQueue, "waiting", 200)
    assert [sheds(3.0, 4), sheds(3.1, 1.5, 100), sheds(3.2, 4, 100)] == [False] * 3
    assert sheds(3.3, 4, 100)


def test_a_burst_is_taken_whole_however_slowly_its_first_posts_are_served(admission, monkeypatch):
    arrived_at = time.monotonic()
    monkeypatch.setattr(turns.TurnQueue, "backlog_s", lambda *_: 60.0)
    for number in range(1000):
        assert not admission.sheds(arrived_at, 1.0, number)
        enter(admission, f"phone-{number}", queued_s=1.0)
    assert admission.sheds(arrived_at, 1.0, 1200)


class Line:
    """A queue whose turns are all taken, on a clock that is the test's."""

    def __init__(self, monkeypatch, threads):
        self.queue, self.now, self.served = turns.TurnQueue(lambda: None), 100.0, []
        self._threads = threads
        monkeypatch.setattr(turns, "time", SimpleNamespace(monotonic=lambda: self.now))
        assert self.queue.take(USUAL, 0) and self.queue.take(USUAL, 0)

    def join(self, rank, count=1):
        expected = self.queue.waiting + count
        for _ in range(count):
            self._threads.submit(lambda: self.queue.take(rank, 160) and self.served.append(rank))
        wait_for(lambda: self.queue.waiting == expected, "them to queue")

    def serve(self, count, each_s=0.0):
        for expected in range(len(self.served) + 1, len(self.served) + count + 1):
            self.now += each_s
            self.queue.give_back()
            wait_for(lambda n=expected: len(self.served) == n, "the next to be served")


@pytest.fixture
def line(monkeypatch):
    with ThreadPoolExecutor(50) as threads:
        yield (line := Line(monkeypatch, threads))
        for _ in range(50):
            line.queue.give_back()


def test_the_backlog_is_the_wait_that_a_newcomer_can_expect(line):
    line.join(USUAL, 40)
    line.serve(2, each_s=0.1)
    assert line.queue.backlog_s(USUAL) == 0

    line.serve(8, each_s=0.1)
    assert line.queue.backlog_s(USUAL) == pytest.approx(3.0)
    assert line.queue.backlog_s(USUAL, coming=10) == pytest.approx(4.0)
    line.serve(28, each_s=0.1)
    assert line.queue.backlog_s(USUAL) == pytest.approx(0.2)
    line.now += 4
    assert line.queue.backlog_s(USUAL) == pytest.approx(4.0)


def test_resumed_work_goes_first_and_a_busy_sender_last(line):
    for rank in reversed(turns.Rank):
        line.join(rank)
    line.serve(3)
    assert line.served == [turns.Rank.RESUMING, USUAL, turns.Rank.BUSY_SENDER]


def test_a_short_wait_can_only_shorten_the_expected_one(line):
    line.join(USUAL, 10)
    line.serve(9, each_s=0.1)
    line.join(USUAL, 21)
    line.serve(2, each_s=0.2)
    assert line.queue.backlog_s(USUAL) == pytest.approx(20 * 1.1 / 10)
    line.serve(1)
    assert line.queue.backlog_s(USUAL) == pytest.approx(19 * 1.1 / 10)
    line.serve(1)
    assert line.queue.backlog_s(USUAL) == pytest.approx(18 * 0.4 / 4)


def test_turns_wait_for_a_pool_that_is_behind_and_count_that_time():
    pool_is_free, began = threading.Event(), []
    admission = Admission(1536, wait_for_pool=pool_is_free.wait)
    slots = [enter(admission, sender) for sender in "abc"]

    def work(slot):
        with slot.cpu_turn(math.inf):
            began.append(slot)

    with ThreadPoolExecutor(3) as threads:
        threads.map(work, slots)
        try:
            wait_for(lambda: admission._turns.waiting, "the third to queue behind the others")
            time.sleep(0.2)
            assert began == []
        finally:
            pool_is_free.set()
    assert len(began) == 3 and min(slot.queued_s for slot in slots) > 0.1
