"""Concurrent senders of numbered records, who note what each batch was answered."""

import gzip
import json
import random
import struct
import threading
import time
from typing import NamedTuple, Self

import requests

from tests.faults.rig import CLIENT_TIMEOUT_S, PARTITIONS
from tests.support.samples import record_set
from tests.support.site import BINARY, JSON_V2, Site, key, pulse

SENDERS = 8
#: The status of a batch that got no answer in time, or whose connection broke.
NO_ANSWER = 0


class Attempt(NamedTuple):
    sender: str
    numbers: range
    #: Whether it holds a foreign key or a bad value, so that it has to be refused.
    spoiled: bool
    status: int
    seconds: float


def value_bytes(number: int) -> bytes:
    """A HeartRate whose time is its number, and whose pulse follows from that."""
    return struct.pack("<dfb", number, number % 200, 0)


class Traffic:
    """Runs while it is entered. A batch is never sent twice, so any repeat is the gateway's."""

    def __init__(self, site: Site, url: str, seed: int) -> None:
        self._site = site
        self.topic = site.topic(partitions=PARTITIONS)
        self._url = f"{url}/topics/{self.topic.name}"
        self.attempts: list[Attempt] = []
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._send, args=(f"u-{n}", random.Random(f"{seed} {n}")))
            for n in range(SENDERS)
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
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def await_progress(self) -> None:
        """Return once every sender has had another 200."""
        start, deadline = len(self.attempts), time.monotonic() + 2 * CLIENT_TIMEOUT_S
        while len({a.sender for a in self.attempts[start:] if a.status == 200}) < SENDERS:
            assert time.monotonic() < deadline, f"Senders are stuck: {self.attempts[-SENDERS:]}"
            time.sleep(0.05)

    def _send(self, sender: str, pick: random.Random) -> None:
        headers = self._site.headers(sub=sender) | {"Content-Encoding": "gzip"}
        numbers = range(0)
        with requests.Session() as session:
            while not self._stop.wait(pick.uniform(0, 0.06)):
                numbers = range(numbers.stop, numbers.stop + pick.choice((1, 2, 10, 10, 50, 200)))
                spoiled, binary = pick.random() < 0.1, pick.random() < 0.5
                build = self._binary if binary else self._json
                body = gzip.compress(build(sender, numbers, pick if spoiled else None), 1)
                headers["Content-Type"] = BINARY if binary else JSON_V2
                began = time.monotonic()
                try:
                    reply = session.post(self._url, body, headers=headers, timeout=CLIENT_TIMEOUT_S)
                    status = reply.status_code
                except requests.RequestException:
                    status = NO_ANSWER
                seconds = time.monotonic() - began
                self.attempts.append(Attempt(sender, numbers, spoiled, status, seconds))

    def _json(self, sender: str, numbers: range, spoiler: random.Random | None) -> bytes:
        values = [pulse(number, beatsPerMinute=number % 200) for number in numbers]
        batch = self.topic.batch(*values, key=key(sender))
        if spoiler:
            spoilage = spoiler.choice(({"key": key("stranger")}, {"value": {"time": "never"}}))
            batch["records"][-1] |= spoilage
        return json.dumps(batch).encode()

    def _binary(self, sender: str, numbers: range, spoiler: random.Random | None) -> bytes:
        values = [value_bytes(number) for number in numbers]
        return record_set([*values[:-1], b"cut"] if spoiler else values)
