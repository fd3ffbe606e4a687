"""What 200 rules add to the cheapest post, and to start-up: `python -m benchmarks.rules`.

The application is called directly, with Kafka in memory. So the cost of the server and of the
producers, which rules do not change, is not there to make their share look smaller.
"""

import io
import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from werkzeug.test import EnvironBuilder

from app import create_app
from app.demo.issuer import Issuer
from app.demo.registry import Registry
from tests.support.memory_kafka import MemoryKafka
from tests.support.site import Site, Topic, pulse

_RULES = 200
_POSTS = 5000


def _rule_lists(topic: str) -> dict[str, list[dict[str, Any]]]:
    """In each list, only the last rule grants the post."""
    own = {"when": {"authorities": "ROLE_PARTICIPANT"}, "topics": [topic]}
    numbers = range(_RULES - 1)
    by_topic = [own | {"topics": [f"other_{number}_*"]} for number in numbers]
    by_client = [{"when": {"client_id": f"c-{number}"}, "topics": ["*"]} for number in numbers]
    return {
        "No rules": [],
        "No rules, again": [],
        "200 rules, all for this token": [*by_topic, own],
        "200 rules, all for this topic": [*by_client, own],
    }


def _poster(
    site: Site, topic: Topic, rules: list[dict[str, Any]]
) -> tuple[float, Callable[[dict[str, str]], None]]:
    """Return the CPU seconds of start-up, and a function that posts one record."""
    with tempfile.TemporaryDirectory() as directory:
        began = time.process_time()
        app = create_app(site.settings(Path(directory), auth={"rules": rules}), site.broker)
        start_up_s = time.process_time() - began
    body = json.dumps(topic.batch(pulse())).encode()
    path = f"/kafka/topics/{topic.name}"
    headers = site.headers().items()
    environ = EnvironBuilder(path, method="POST", data=body, headers=headers).get_environ()

    def require_200(status: str, *_: Any) -> Any:
        if not status.startswith("200"):
            raise RuntimeError(status)

    def post(changes: dict[str, str]) -> None:
        b"".join(app(environ | changes | {"wsgi.input": io.BytesIO(body)}, require_200))

    return start_up_s, post


def _cpu_us(post: Callable[[dict[str, str]], None], changes: dict[str, str]) -> float:
    began = time.thread_time()
    post(changes)
    return (time.thread_time() - began) * 1e6


def measure(site: Site) -> list[str]:
    topic = site.topic()
    _poster(site, topic, [])  # The first start also imports the application.
    posters = {name: _poster(site, topic, rules) for name, rules in _rule_lists(topic.name).items()}
    known: dict[str, list[float]] = {name: [] for name in posters}
    first: dict[str, list[float]] = {name: [] for name in posters}
    order, shuffle = list(posters), random.Random(1).shuffle
    for number in range(_POSTS):
        # The set-ups take turns at every post, so that a busy machine slows them all alike.
        shuffle(order)
        is_new = number % 10 == 0
        changes = {"HTTP_AUTHORIZATION": f"Bearer {site.issuer.token()}"} if is_new else {}
        for name in order:
            (first if is_new else known)[name].append(_cpu_us(posters[name][1], changes))

    def cell(rounds: dict[str, list[float]], name: str) -> str:
        ratios = [own / base for own, base in zip(rounds[name], rounds["No rules"], strict=True)]
        return f"{statistics.median(rounds[name]):.0f} µs ({statistics.median(ratios):.3f})"

    head = ["| CPU | A post | A token's first post | Start-up |", "|---|---|---|---|"]
    return head + [
        f"| {name} | {cell(known, name)} | {cell(first, name)} | {start_up_s:.2f} s |"
        for name, (start_up_s, _) in posters.items()
    ]


def main() -> None:
    # Each request writes its line of the log to standard output.
    with open(os.dup(1), "w", encoding="utf-8") as report, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        with Registry() as registry, Issuer() as issuer:
            print(*measure(Site(MemoryKafka(), registry, issuer)), sep="\n", file=report)


if __name__ == "__main__":
    main()
