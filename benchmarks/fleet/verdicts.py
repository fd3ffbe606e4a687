"""What the replies to a load, and Kafka's topics after it, must show."""

import asyncio
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.fleet.phones import Reply
from benchmarks.fleet.study import Study

#: The gateway promises an answer within this time.
_ANSWER_S = 9
_LIVENESS_S = 2
#: If more posts than this were refused, only a sample of them is sent again.
_MAX_RESENDS = 300


class Verdict(NamedTuple):
    figures: str
    holds: bool


def together(*verdicts: Verdict) -> Verdict:
    """Holds if all of them do. The figures of those that do not are in bold."""
    figures = (each.figures if each.holds else f"**{each.figures}**" for each in verdicts)
    return Verdict("; ".join(figures), all(each.holds for each in verdicts))


def tally(replies: Sequence[Reply]) -> str:
    counts = Counter(reply.status for reply in replies)
    statuses = ", ".join(
        f"{n:,} got {status or 'no reply'}" for status, n in sorted(counts.items())
    )
    return f"{statuses}, slowest {max(reply.seconds for reply in replies):.2f} s"


def all_stored(replies: Sequence[Reply]) -> Verdict:
    holds = all(reply.status == 200 and reply.seconds <= _ANSWER_S for reply in replies)
    return Verdict(tally(replies), holds)


def all_answered(replies: Sequence[Reply]) -> Verdict:
    """Each post was stored or told when to try again, in time."""
    holds = all(
        reply.seconds <= _ANSWER_S
        and (reply.status == 200 or (reply.status in (503, 504) and reply.has_retry_after))
        for reply in replies
    )
    bare = sum(reply.status in (503, 504) and not reply.has_retry_after for reply in replies)
    return Verdict(tally(replies) + (f", {bare:,} with no Retry-After" if bare else ""), holds)


def stayed_alive(probes: Sequence[Reply]) -> Verdict:
    slowest_s = max(probe.seconds for probe in probes)
    failed = sum(probe.status != 200 for probe in probes)
    figures = f"slowest liveness {slowest_s:.1f} s" + (f", {failed} failed" if failed else "")
    return Verdict(figures, slowest_s <= _LIVENESS_S and not failed)


async def settled(study: Study, replies: Sequence[Reply], resent: Sequence[Reply] = ()) -> Verdict:
    """Resend the refused posts until each gets a 200, and then count the records in Kafka.

    The replies in `resent` are only counted, since their posts have had a 200 since.
    """
    refused = [reply.request for reply in replies if reply.status != 200]
    sample = refused[:: math.ceil(len(refused) / _MAX_RESENDS) or 1]
    resends = await asyncio.gather(*map(study.phones.send_until_stored, sample))
    everything = [*resent, *replies, *(reply for attempts in resends for reply in attempts)]
    taken = sum(attempts[-1].status == 200 for attempts in resends)
    copies = stored_copies(study, everything, exactly=taken == len(refused))
    if not refused:
        return copies
    return together(
        Verdict(f"{taken} of {len(sample)} resends taken", taken == len(sample)), copies
    )


def stored_copies(study: Study, replies: Sequence[Reply], *, exactly: bool) -> Verdict:
    """Each 200 must have a stored copy of its own.

    A load repeats its bodies, and the gateway takes a repeat for the resend of a failed post. That
    post's copy then belongs to the repeat's 200, so the sums still hold. They hold `exactly` once
    every failed post has been sent again until it got a 200. Before that, each failure other than a
    503 may have left one more copy.
    """
    acknowledged, in_doubt = Counter[str](), Counter[str]()
    for reply in replies:
        if reply.status == 200:
            acknowledged[reply.request.topic] += reply.request.records
        elif reply.status != 503 and not exactly:
            in_doubt[reply.request.topic] += reply.request.records
    stored = Counter(study.stored_records({reply.request.topic for reply in replies}))
    if missing := (acknowledged - stored).total():
        return Verdict(f"{missing:,} acknowledged records are missing", False)
    if extra := (stored - acknowledged - in_doubt).total():
        return Verdict(f"{extra:,} records too many are stored", False)
    return Verdict(f"{'one' if exactly else 'a'} copy for each 200", True)
