"""The queue in which posts wait for their thread."""

import pytest

from app.server.starts import StartQueue


class Loop:
    """Twenty posts have arrived, one a second, and no thread has begun."""

    def __init__(self):
        self.started, self.wakes = [], 0
        self.queue = StartQueue(self.started.append, self.wake)
        for number in range(20):
            self.queue.add(number, arrived_at=number)

    def wake(self):
        self.wakes += 1

    def run_dry(self):
        for item in self.started:
            self.queue.note_begun(item)
            self.queue.advance()


@pytest.fixture
def loop():
    return Loop()


def test_a_thread_that_begins_has_the_loop_start_the_next_post(loop):
    loop.queue.advance()
    assert (loop.started, len(loop.queue), loop.queue.earliest(30)) == (list(range(8)), 12, 8)

    loop.queue.note_begun(3)
    assert (loop.started, loop.wakes) == (list(range(8)), 1)
    loop.queue.advance()
    assert (loop.started, len(loop.queue), loop.queue.earliest(30)) == (list(range(9)), 11, 9)


def test_threads_that_have_begun_hold_no_place_however_long_they_wait(loop):
    loop.run_dry()
    for number in range(20, 29):
        loop.queue.add(number, arrived_at=number)
    assert (loop.started, len(loop.queue)) == (list(range(28)), 1)


def test_the_loop_is_left_asleep_while_no_post_waits(loop):
    loop.run_dry()
    assert loop.wakes == 12


def test_a_request_that_did_not_queue_frees_no_place(loop):
    loop.queue.note_begun("health check")
    loop.queue.advance()
    assert loop.started == list(range(8))


def test_posts_that_are_taken_out_are_never_started(loop):
    assert loop.queue.take_before(18) == list(range(8, 18))
    loop.run_dry()
    assert (loop.started, loop.queue.earliest(30)) == ([*range(8), 18, 19], 30)
