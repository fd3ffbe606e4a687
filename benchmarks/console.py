"""`python -m benchmarks.console size|cost`: how the console loads, and what recording costs."""

import http.client
import json
import random
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path

import click
import requests
import yaml

from app.demo.issuer import Issuer
from app.demo.registry import Registry
from app.pool import command_config
from tests.console.running import running_console
from tests.support.gateway import Gateway, descendants
from tests.support.kafka import Cluster
from tests.support.site import Site, key, pulse
from workers.telemetry.activity.format import (
    DAY_MS,
    NONE,
    ActivityKey,
    Counts,
    LastRefusal,
    encode,
    totals_value,
)
from workers.topics.shared import ACTIVITY, TopicWriter

TOPICS = 20
DAYS = 30
_CONNECTIONS = 4

#: A path, the headers and the body.
Post = tuple[str, dict[str, str], bytes]


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--participants", default=10_000, show_default=True)
@click.option("--gateways", default=3, show_default=True, help="Each sees every topic every day.")
def size(participants: int, gateways: int) -> None:
    """Load one project's month from Apache Kafka, and time each kind of page."""
    with _site() as (site, home):
        # Nothing here is superseded, so compaction would only take CPU from the console.
        site.broker.create_topic(
            ACTIVITY.name, 1, {**ACTIVITY.settings, "cleanup.policy": "delete"}
        )
        writer = TopicWriter(command_config(site.settings(home)), ACTIVITY.name, keep_trying_s=60)
        users = [_uuid(number) for number in range(participants)]
        parts = _month(users, gateways)
        while page := list(islice(parts, 5000)):
            writer.write(page)
        (home / "gateway.yml").write_text(yaml.safe_dump(site.gateway_file()))
        started_at = time.monotonic()
        with running_console(home / "gateway.yml", "--port", "0", wait_s=900) as console:
            ready_s, pids = time.monotonic() - started_at, _family(console.daemon.pid)
            click.echo(
                f"{participants:,} participants, {TOPICS} topics, {DAYS} days, {gateways} gateways"
            )
            click.echo(f"Ready after {ready_s:.1f} s, with {_cpu_s(pids):.1f} s of CPU")
            _time_pages(console.link, console.url, users)
            click.echo(f"Peak memory {sum(map(_peak_mib, pids)):.0f} MiB in all its processes")
            click.echo(f"Database {sum(map(_unnamed_files_mib, pids)):.0f} MiB on disk")


@main.command()
@click.option("--senders", default=500, show_default=True)
@click.option("--seconds", default=20.0, show_default=True, help="For each size of batch.")
def cost(senders: int, seconds: float) -> None:
    """Send the same posts in turn to a gateway that records and to one that does not."""
    with _site() as (site, home), ExitStack() as stack:
        topics = [site.topic() for _ in range(TOPICS)]
        pair = [
            stack.enter_context(
                Gateway(home / f"{on}", site.gateway_file(activity={"enabled": on}))
            )
            for on in (True, False)
        ]
        users = [_uuid(number) for number in range(senders)]
        headers = {user: site.headers(sub=user) for user in users}
        for records, chosen in ((1, users), (1000, users[:20])):
            posts: list[Post] = []
            for user, topic in ((user, topic) for topic in topics for user in chosen):
                body = topic.batch(*map(pulse, range(records)), key=key(user))
                posts.append(
                    (f"/kafka/topics/{topic.name}", headers[user], json.dumps(body).encode())
                )
            # One round fills the caches, and gives every sender all its topics.
            _drive(pair, posts, 0)
            time.sleep(6)
            before = [_cpu_s(_family(gateway.master.pid)) for gateway in pair]
            count = _drive(pair, posts, seconds)
            # The last counts are written within this time.
            time.sleep(6)
            on, off = (
                (_cpu_s(_family(gateway.master.pid)) - earlier) / count * 1e6
                for gateway, earlier in zip(pair, before, strict=True)
            )
            click.echo(
                f"{count:,} posts of {records:,}: {on:.0f} us of CPU each with recording, "
                f"{off:.0f} without, {on / off - 1:+.1%}"
            )


@contextmanager
def _site() -> Iterator[tuple[Site, Path]]:
    with (
        tempfile.TemporaryDirectory() as home,
        Cluster(Path(home, "kafka")) as cluster,
        Registry() as registry,
        Issuer() as issuer,
    ):
        yield Site(cluster, registry, issuer), Path(home)


def _uuid(seed: int) -> str:
    return str(uuid.UUID(int=random.Random(seed).getrandbits(128)))


def _month(users: list[str], gateways: int) -> Iterator[tuple[bytes, bytes]]:
    """Everybody has a refusal each day, as when a token expires, and one in 50 ends up stuck."""
    draw, today = random.Random(1), time.time_ns() // 1_000_000 // DAY_MS
    names = [f"android_phone_sensor_number_{number}" for number in range(TOPICS)]
    prefixes, serial = [draw.randbytes(10) for _ in range(gateways)], 0
    for day in range(today - DAYS + 1, today + 1):
        for number, user in enumerate(users):
            whose, start_ms = ActivityKey(day, False, NONE, "study", user), day * DAY_MS
            for prefix in prefixes:
                bits = [draw.getrandbits(20) for _ in names]
                lines = {
                    n: Counts(b >> 6, start_ms + b + 1) for n, b in zip(names, bits, strict=True)
                }
                table = {user[::-1]: lines}
                if prefix is prefixes[0]:
                    at_ms = start_ms + (2**21 if number % 50 == 0 else 0)
                    refusal = LastRefusal(at_ms, "token_rejected", None, "The token has expired")
                    table[NONE] = {names[0]: Counts(0, 0, {refusal.check: 1}, refusal)}
                serial += 1
                yield prefix + serial.to_bytes(6), totals_value(whose, 1, encode(table))


def _time_pages(link: str, url: str, users: list[str]) -> None:
    pages = {
        "start": "/",
        "project": "/project?project=study",
        "last page, 90 days": f"/project?project=study&days=90&page={len(users)}",
        "search": f"/project?project=study&search={users[-1][:8]}",
        "participant": f"/participant?project=study&user={users[0]}",
        "CSV": "/project.csv?project=study",
        "JSON": "/api/status?project=study",
    }
    with requests.Session() as browser:
        browser.get(link, timeout=60)
        for name, path in pages.items():
            times_s = []
            for _ in range(3):
                started_at = time.monotonic()
                browser.get(url + path, timeout=60).raise_for_status()
                times_s.append(time.monotonic() - started_at)
            click.echo(f"  {name}: {max(times_s):.2f} s, the slowest of 3")
        if len(browser.get(url + pages["CSV"], timeout=60).text.splitlines()) != len(users) + 1:
            raise click.ClickException("The export does not hold every participant")


def _drive(pair: list[Gateway], posts: list[Post], seconds: float) -> int:
    """Send every post at least once to both, and return how many each got."""
    ends_at = time.monotonic() + seconds

    def send(share: list[Post]) -> int:
        with ExitStack() as stack:
            connections = [
                stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", each.port)))
                for each in pair
            ]
            sent = 0
            while sent < len(share) or time.monotonic() < ends_at:
                path, headers, body = share[sent % len(share)]
                for connection in connections[:: 1 if sent % 2 else -1]:
                    connection.request("POST", path, body, headers)
                    reply = connection.getresponse()
                    if (text := reply.read()) and reply.status != 200:
                        raise click.ClickException(f"A post was refused: {text!r}")
                sent += 1
            return sent

    with ThreadPoolExecutor(_CONNECTIONS) as threads:
        return sum(threads.map(send, (posts[at::_CONNECTIONS] for at in range(_CONNECTIONS))))


def _family(pid: int) -> list[int]:
    return [pid, *descendants(pid)]


def _cpu_s(pids: list[int]) -> float:
    # This is Linux's id for a process's CPU clock.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def _peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def _unnamed_files_mib(pid: int) -> float:
    files = [path.stat() for path in Path(f"/proc/{pid}/fd").iterdir() if path.is_file()]
    return sum(each.st_size for each in files if each.st_nlink == 0) / 2**20


if __name__ == "__main__":
    main()
