"""A fleet of phones. Each sends a batch again after any failure, and deletes it after any 2xx."""

import json
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import requests

from tests.faults.phone import NO_ANSWER, Batch, Phone, changed_schema
from tests.faults.rig import CLIENT_TIMEOUT_S, PARTITIONS, STUCK_S, Stuck
from tests.support.site import BINARY, JSON_V2, Site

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


class Traffic:
    """Runs while it is entered.

    Every second phone sends an Idempotency-Key, and every fifth uploads slowly. Slow ones post to
    `direct_url`, since a proxy would hide their pace from the gateway.
    """

    def __init__(
        self, site: Site, url: str, direct_url: str, seed: int, fleet: Fleet = SMALL
    ) -> None:
        self._site, self._fleet = site, fleet
        self.topics = [site.topic(partitions=PARTITIONS) for _ in range(fleet.topics)]
        self.phones = [
            Phone(
                self.topics[(topic := n // 2 % fleet.topics)],
                project=f"study-{n % 3}",
                user=f"user-{n}",
                source=f"watch-{n}",
                change="renamed" if topic % 2 else "added",
                sends_retry_key=n % 2 == 1,
                is_slow=n % 5 == 4,
            )
            for n in range(fleet.phones)
        ]
        #: Odd while a fault is at work.
        self._fault_edges = 0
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
        # A gateway may take this long to notice a new topic.
        time.sleep(2)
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
    def disturbed(self) -> Iterator[None]:
        self._fault_edges += 1
        try:
            yield
        finally:
            self._fault_edges += 1

    def acknowledged_records(self) -> int:
        batches = (batch for phone in self.phones for batch in phone.batches[:])
        return sum(len(batch.numbers) for batch in batches if batch.statuses[-1] == 200)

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
                    numbers, due_status = range(sent, sent := sent + size), 200
                topic_url = f"{url}/topics/{phone.topic.name}"
                phone.batches.append(
                    self._deliver(phone, session, topic_url, numbers, due_status, pick)
                )

    def _deliver(
        self,
        phone: Phone,
        session: requests.Session,
        url: str,
        numbers: range,
        due_status: int,
        pick: random.Random,
    ) -> Batch:
        binary = pick.random() < 0.5
        body = phone.body(numbers, binary, due_status)
        headers = {"Content-Type": BINARY if binary else JSON_V2, "Content-Encoding": "gzip"}
        if phone.sends_retry_key:
            headers["Idempotency-Key"] = f"batch-{len(phone.batches)}"
        statuses, slowest_s, edges = [], 0.0, self._fault_edges
        while True:
            pause_s = pick.uniform(0, self._fleet.pause_s)
            data = _pieces(body, pause_s) if phone.is_slow else body
            sent_at = time.monotonic() + (_SLOW_PIECES * pause_s if phone.is_slow else 0)
            try:
                reply = session.post(url, data, headers=headers, timeout=CLIENT_TIMEOUT_S)
                statuses.append(reply.status_code)
            except requests.RequestException:
                statuses.append(NO_ANSWER)
            slowest_s = max(slowest_s, time.monotonic() - sent_at)
            # A real phone would send a spoiled batch for ever, which would teach us nothing more.
            is_settled = 200 <= statuses[-1] < (300 if due_status == 200 else 500)
            if is_settled or time.monotonic() > self._give_up_at:
                disturbed = edges % 2 == 1 or edges != self._fault_edges
                return Batch(numbers, due_status, tuple(statuses), slowest_s, disturbed)
            time.sleep(pick.uniform(0.2, 0.2 + self._fleet.pause_s))


def _pieces(body: bytes, pause_s: float) -> Iterator[bytes]:
    size = -(-len(body) // _SLOW_PIECES)
    for start in range(0, len(body), size):
        time.sleep(pause_s)
        yield body[start : start + size]
