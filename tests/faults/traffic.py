"""A fleet of phones. Each sends a batch again after any failure, and deletes it after any 2xx."""

import json
import math
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self

import requests

from tests.faults.kinds import Kind
from tests.faults.phone import NO_ANSWER, Attempt, Batch, Phone, changed_schema
from tests.faults.rig import CLIENT_TIMEOUT_S, PARTITIONS, STUCK_S, Stuck
from tests.support.site import BINARY, JSON_V2, Site, Topic

_SPOILED_SHARE = 0.05
_TOKEN_AGE_S = 300
_SLOW_PIECES = 5


class Fleet(NamedTuple):
    phones: int
    topics: int
    batch_sizes: tuple[int, ...]
    #: The longest pause between a phone's posts. A slow upload takes up to five of them.
    pause_s: float


SMALL = Fleet(phones=12, topics=2, batch_sizes=(1, 2, 10, 10, 50, 200), pause_s=0.2)
#: About 70,000 records a second. No phone comes near the default quota of 2 million a minute.
LARGE = Fleet(phones=60, topics=10, batch_sizes=(1, 10, 200, 1000, 1000, 3000), pause_s=1.2)


def new_topics(site: Site, count: int) -> list[Topic]:
    """Return once a running gateway must have noticed them."""
    topics = [site.topic(partitions=PARTITIONS) for _ in range(count)]
    time.sleep(2)
    return topics


class Traffic:
    """Runs while it is entered. The topics must be empty.

    Every fourth phone sends an Idempotency-Key, and resends the same body. The others send no key,
    and resend a grown batch. Every third sends some invalid records, and every fifth uploads
    slowly. Slow ones always post to the one gateway at `direct_url`, since a proxy would hide their
    pace from it.
    """

    def __init__(
        self,
        site: Site,
        topics: Sequence[Topic],
        url: str,
        direct_url: str,
        seed: int,
        fleet: Fleet = SMALL,
        losing_replies: threading.Event | None = None,
    ) -> None:
        self._site, self._fleet = site, fleet
        self._losing_replies = losing_replies or threading.Event()
        self.phones = [
            Phone(
                topics[(topic := n // 4 % len(topics))],
                project=f"study-{n % 3}",
                user=f"user-{n}",
                source=f"watch-{n}",
                change="renamed" if topic % 2 else "added",
                sends_retry_key=n % 4 == 1,
                is_slow=n % 5 == 4,
                has_bug=n % 3 == 2,
            )
            for n in range(fleet.phones)
        ]
        #: The latest fault and when it ended, which is infinity while it is at work.
        self._last_fault = Kind.NONE, -math.inf
        self._stop = threading.Event()
        self._give_up_at = float("inf")
        self._threads = [
            threading.Thread(
                target=self._run,
                args=(phone, direct_url if phone.is_slow else url, random.Random(f"{seed} {n}")),
            )
            for n, phone in enumerate(self.phones)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        try:
            self.await_progress()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """Each phone still tries for a while to deliver the batch that it holds."""
        self._give_up_at = time.monotonic() + CLIENT_TIMEOUT_S
        self._stop.set()
        for thread in self._threads:
            thread.join()

    @contextmanager
    def disturbed(self, fault: Kind) -> Iterator[None]:
        self._last_fault = fault, math.inf
        try:
            yield
        finally:
            self._last_fault = fault, time.monotonic()

    def acknowledged_records(self) -> int:
        batches = (batch for phone in self.phones for batch in phone.batches[:])
        return sum(len(batch.numbers) for batch in batches if batch.attempts[-1].is_acknowledged)

    def await_progress(self) -> None:
        """Return once every phone has got rid of another batch. Raises Stuck."""
        before = [len(phone.batches) for phone in self.phones]
        deadline = time.monotonic() + STUCK_S
        while late := [
            p.user for p, n in zip(self.phones, before, strict=True) if len(p.batches) == n
        ]:
            if time.monotonic() > deadline:
                raise Stuck(f"No progress within {STUCK_S} s for {', '.join(late)}")
            time.sleep(0.05)

    def change_schemas(self) -> None:
        """Register a second version for each topic. About half of the phones then take it up."""
        for phone in self.phones:
            schema = json.dumps(changed_schema(phone.change))
            phone.new_id = self._site.registry.register(f"{phone.topic.name}-value", schema)

    def _run(self, phone: Phone, url: str, pick: random.Random) -> None:
        upgrades, sent = pick.random() < 0.5, 0
        with requests.Session() as session:
            session.trust_env, token_at = False, -float("inf")
            while not self._stop.wait(pick.uniform(0, self._fleet.pause_s)):
                if time.monotonic() - token_at > _TOKEN_AGE_S:
                    roles, token_at = [f"{phone.project}:ROLE_PARTICIPANT"], time.monotonic()
                    claims = {"sub": phone.user, "roles": roles, "sources": [phone.source]}
                    session.headers.update(self._site.headers(**claims))
                if upgrades and phone.new_id and phone.upgraded_at is None:
                    phone.upgraded_at = sent
                size = pick.choice(self._fleet.batch_sizes)
                if pick.random() < _SPOILED_SHARE:
                    numbers, due_status = range(-size, 0), pick.choice((403, 422))
                else:
                    numbers, due_status = range(sent, sent + size), 200
                topic_url = f"{url}/topics/{phone.topic.name}"
                batch = self._deliver(phone, session, topic_url, numbers, due_status, pick)
                phone.batches.append(batch)
                sent = max(sent, batch.numbers.stop)

    def _deliver(
        self,
        phone: Phone,
        session: requests.Session,
        url: str,
        numbers: range,
        due_status: int,
        pick: random.Random,
    ) -> Batch:
        binary, attempts = pick.random() < 0.5, []
        headers = {"Content-Type": BINARY if binary else JSON_V2, "Content-Encoding": "gzip"}
        if phone.sends_retry_key:
            headers["Idempotency-Key"] = f"batch-{len(phone.batches)}"
        while True:
            body = phone.body(numbers, binary, due_status)
            upload = _SlowUpload(body, pick.uniform(0, self._fleet.pause_s))
            began = time.monotonic()
            try:
                data = upload if phone.is_slow else body
                reply = session.post(url, data, headers=headers, timeout=CLIENT_TIMEOUT_S)
                status = reply.status_code
            except requests.RequestException:
                status = NO_ANSWER
            seconds = time.monotonic() - max(began, upload.last_sent_at)
            is_lost, fault = self._losing_replies.is_set(), self._fault_since(began)
            attempts.append(Attempt(status, numbers, fault, seconds, is_lost))
            # A real phone would send a spoiled batch for ever, which would teach us nothing more.
            is_settled = 200 <= status < (300 if due_status == 200 else 500) and not is_lost
            if is_settled or time.monotonic() > self._give_up_at:
                return Batch(numbers, due_status, tuple(attempts))
            time.sleep(pick.uniform(0.2, 0.2 + self._fleet.pause_s))
            if due_status == 200 and not phone.sends_retry_key:
                numbers = self._grown(numbers, pick)

    def _grown(self, numbers: range, pick: random.Random) -> range:
        """Android sends the head of its queue, up to a limit, and has measured more meanwhile."""
        sizes = self._fleet.batch_sizes
        size = min(len(numbers) + pick.choice(sizes), 2 * max(sizes))
        return range(numbers.start, numbers.start + size)

    def _fault_since(self, began: float) -> Kind:
        fault, ended_at = self._last_fault
        return fault if ended_at >= began else Kind.NONE


class _SlowUpload:
    """A body that is sent in pieces, with a pause before each."""

    def __init__(self, body: bytes, pause_s: float) -> None:
        self._body, self._pause_s = body, pause_s
        self.last_sent_at = -math.inf

    def __iter__(self) -> Iterator[bytes]:
        size = -(-len(self._body) // _SLOW_PIECES)
        for start in range(0, len(self._body), size):
            time.sleep(self._pause_s)
            self.last_sent_at = time.monotonic()
            yield self._body[start : start + size]
