"""A web worker's caps on posts and bytes."""

from contextlib import ExitStack

import pytest

from app.overload.caps import MAX_BYTES, CapReached, Caps

MIB = 1024 * 1024


@pytest.fixture
def caps():
    return Caps(1536)


def fill(make):
    """Call `make` with 0, 1, 2 and so on until it is refused. Return the count and the refusal."""
    with pytest.raises(CapReached) as refusal:
        for number in range(10_000):
            make(number)
    return number, str(refusal.value)


def names(shared, number):
    return {"sender": f"{number}", "topic": f"{number}"} | dict.fromkeys(shared, "one")


@pytest.mark.parametrize(
    ("shared", "most", "cap"),
    [([], 1440, "posts"), (["sender"], 1080, "sender_posts"), (["topic"], 1080, "topic_posts")],
)
def test_posts_are_capped_and_the_refusal_names_its_cap(caps, shared, most, cap):
    count, refusal = fill(lambda number: caps.enter(**names(shared, number)))
    assert count == most and f"(cap: {cap})" in refusal
    if shared:
        caps.check_room()
        caps.enter("other", "other")
    else:
        with pytest.raises(CapReached):
            caps.check_room()


@pytest.mark.parametrize(
    ("shared", "most", "cap"),
    [([], 97, "bytes"), (["sender"], 73, "sender_bytes"), (["topic"], 73, "topic_bytes")],
)
def test_bytes_are_capped_and_all_are_given_back(caps, shared, most, cap):
    for _ in range(2):
        with ExitStack() as stack:
            count, refusal = fill(
                lambda number: stack.enter_context(caps.enter(**names(shared, number))).charge(MIB)
            )
            assert count == most and f"(cap: {cap})" in refusal


def test_one_worker_holds_a_thousand_slow_uploads_of_one_sender(caps):
    count, _ = fill(lambda _: caps.enter("ana", "steps").charge(65_000))
    assert count >= 1000


def test_the_largest_post_is_never_refused_and_shuts_out_no_other(caps):
    largest, second, small = (caps.enter(sender, "steps") for sender in "abc")
    largest.charge(2 * MAX_BYTES)
    with pytest.raises(CapReached):
        second.charge(MAX_BYTES)
    second.close()
    caps.check_room()
    small.charge(MIB)
    largest.charge(MAX_BYTES)


def test_a_reply_that_is_not_read_counts_as_memory(caps):
    with caps.enter("ana", "steps") as slot:
        pass
    has_gone = slot.hold_reply(MAX_BYTES)
    with pytest.raises(CapReached):
        caps.check_room()
    has_gone()
    caps.check_room()
