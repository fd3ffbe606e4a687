"""`python -m benchmarks.console size|cost`: how the console loads, and what recording costs."""

import http.client
import json
import random
import subprocess
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import count, islice
from pathlib import Path

import click
import requests
import yaml

from app.demo.issuer import Issuer
from app.demo.registry import Registry
from app.pool import command_config
from tests.console.running import running_console
from tests.ops.operator import SLUICEGATE
from tests.proxy.caller import pulse_bytes
from tests.support.gateway import Gateway, descendants
from tests.support.kafka import Cluster
from tests.support.portal import Portal
from tests.support.samples import record_set
from tests.support.site import BINARY, Site, key, pulse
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
_NAMES = [f"android_phone_sensor_number_{number}" for number in range(TOPICS)]
_CONNECTIONS = 4

#: A path, the headers and the body.
Post = tuple[str, dict[str, str], bytes]


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--participants", default=10_000, show_default=True)
@click.option("--gateways", default=3, show_default=True, help="Each sees every topic every day.")
@click.option("--days", default=30, show_default=True)
def size(participants: int, gateways: int, days: int) -> None:
    """Load one project's month from Apache Kafka, and time each page while all send."""
    with _site() as (site, home), Portal() as portal:
        # Nothing here is superseded, so compaction would only take CPU from the console.
        site.broker.create_topic(
            "_sluicegate_activity", 1, {**ACTIVITY.settings, "cleanup.policy": "delete"}
        )
        writer = TopicWriter(
            command_config(site.settings(home)), "_sluicegate_activity", keep_trying_s=60
        )
        users = [_uuid(number) for number in range(participants)]
        parts = _month(users, gateways, days)
        while page := list(islice(parts, 5000)):
            writer.write(page)
        for user in users:
            portal.enrol(user, f"phone-{user}", project="study")
        content = site.gateway_file(console={"portal": portal.section(login=False)})
        (home / "gateway.yml").write_text(yaml.safe_dump(content))
        started_at = time.monotonic()
        with running_console(home / "gateway.yml", "--port", "0", wait_s=900) as console:
            ready_s, pids = time.monotonic() - started_at, _family(console.daemon.pid)
            click.echo(
                f"{participants:,} participants, {TOPICS} topics, {days} days, {gateways} gateways"
            )
            click.echo(f"Ready after {ready_s:.1f} s, with {_cpu_s(pids):.1f} s of CPU")
            with _sending(writer, users):
                _time_pages(console.link, console.url, users)
            click.echo(f"Peak memory {sum(map(_peak_mib, pids)):.0f} MiB in all its processes")
            click.echo(f"Database {sum(map(_unnamed_files_mib, pids)):.0f} MiB on disk")
        for words in (["status", "--attention"], ["digest", "--dry-run"]):
            started_at = time.monotonic()
            subprocess.run(
                [SLUICEGATE, *words, home / "gateway.yml"], check=True, capture_output=True
            )
            click.echo(f"{' '.join(words)}: {time.monotonic() - started_at:.1f} s")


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
        binary = {user: site.headers(BINARY, sub=user) for user in users}
        kinds = (1, users, "JSON"), (50, users[:50], "JSON"), (1000, users[:20], "JSON")
        for records, chosen, form in (*kinds, (1000, users[:20], "RecordSet")):
            posts: list[Post] = []
            for user, topic in ((user, topic) for topic in topics for user in chosen):
                times = [time.time() - records + at for at in range(records)]
                path = f"/kafka/topics/{topic.name}"
                if form == "JSON":
                    body = json.dumps(topic.batch(*map(pulse, times), key=key(user))).encode()
                    posts.append((path, headers[user], body))
                else:
                    posts.append((path, binary[user], record_set(list(map(pulse_bytes, times)))))
            # One round fills the caches, and gives every sender all its topics.
            _drive(pair, posts, 0)
            time.sleep(6)
            before = [_cpu_s(_family(gateway.master.pid)) for gateway in pair]
            sent = _drive(pair, posts, seconds)
            # The last counts are written within this time.
            time.sleep(6)
            on, off = (
                (_cpu_s(_family(gateway.master.pid)) - earlier) / sent * 1e6
                for gateway, earlier in zip(pair, before, strict=True)
            )
            click.echo(
                f"{sent:,} {form} posts of {records:,}: {on:.0f} us of CPU each with recording, "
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


def _month(users: list[str], gateways: int, days: int) -> Iterator[tuple[bytes, bytes]]:
    draw, today = random.Random(1), time.time_ns() // 1_000_000 // DAY_MS
    prefixes, serial = [draw.randbytes(10) for _ in range(gateways)], 0
    for day in range(today - days + 1, today + 1):
        for number, user in enumerate(users):
            for prefix in prefixes:
                serial += 1
                value = _day(draw, number, user, day, has_refusal=prefix is prefixes[0])
                yield prefix + serial.to_bytes(6), value


def _day(draw: random.Random, number: int, user: str, day: int, *, has_refusal: bool) -> bytes:
    """Everybody's token expires each day. One in 50 stays refused, and one in 10 loses a device."""
    now_ms = time.time_ns() // 1_000_000
    end_ms, lines = min(now_ms, (day + 1) * DAY_MS - 1), {}
    has_lost_device = number % 10 == 1 and day > now_ms // DAY_MS - 5
    for name in _NAMES[: 12 if has_lost_device else TOPICS]:
        bits = draw.getrandbits(20)
        at_ms, records = end_ms - 1 - bits % 60_000, 100 + (bits >> 6)
        # The first upload of a day also holds the last records of the day before.
        days = {day - 1: 50, day: records - 50}
        lines[name] = Counts(
            records, at_ms, dated=records, days=days, newest_ms=at_ms, clock_ms=at_ms
        )
    table = {f"phone-{user}": lines}
    if has_refusal:
        at_ms = end_ms - (0 if number % 50 == 0 else 120_000)
        refusal = LastRefusal(at_ms, "token_rejected", None, "The token has expired")
        table[NONE] = {draw.choice(_NAMES): Counts(0, 0, {refusal.check: 1}, refusal)}
    return totals_value(ActivityKey(day, False, NONE, "study", user), end_ms, encode(table))


@contextmanager
def _sending(writer: TopicWriter, users: list[str]) -> Iterator[None]:
    """Change every participant's totals every 10 s, as phones that are all online would."""
    stopped, draw = threading.Event(), random.Random(2)

    def send() -> None:
        for second in count():
            today = time.time_ns() // 1_000_000 // DAY_MS
            writer.write(
                (user.encode(), _day(draw, number, user, today, has_refusal=number % 50 == 0))
                for number, user in islice(enumerate(users), second % 10, None, 10)
            )
            if stopped.wait(1):
                return

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(send)
        try:
            time.sleep(5)
            yield
        finally:
            stopped.set()
            sending.result()


def _time_pages(link: str, url: str, users: list[str]) -> None:
    pages = {
        "start": "/",
        "call list": "/project?project=study",
        "last page, 90 days": f"/project?project=study&show=all&days=90&page={len(users)}",
        "one topic": f"/project?project=study&show=all&topic={_NAMES[0]}",
        "causes": "/problems?project=study",
        "search": f"/project?project=study&search={users[-1][:8]}",
        "participant": f"/participant?project=study&user={users[0]}",
        "CSV": "/project.csv?project=study",
        "CSV of days": "/days.csv?project=study",
        "JSON": "/api/status?project=study",
    }
    with requests.Session() as browser:
        browser.get(link, timeout=60)
        for name, path in pages.items():
            times_s = []
            for _ in range(5):
                started_at = time.monotonic()
                browser.get(url + path, timeout=60).raise_for_status()
                times_s.append(time.monotonic() - started_at)
            click.echo(f"  {name}: {max(times_s):.2f} s, the slowest of 5")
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
