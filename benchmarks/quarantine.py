"""Times the quarantine commands on Apache Kafka, with RADAR's stock account. It prints Markdown."""

import json
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

import click
import requests
import yaml

from app.demo.issuer import Issuer
from app.demo.registry import Registry
from benchmarks import report
from tests.ops.operator import SLUICEGATE
from tests.quarantine.stock import LimitedSite
from tests.quarantine.support import TEXT_TIME
from tests.support.gateway import Gateway, descendants, proportional_mib
from tests.support.kafka import Cluster
from tests.support.site import Topic, key, pulse

_BATCH = 500
_USERS = 100
_SAMPLE_S = 0.1


@click.command()
@click.option("--entries", "sizes", multiple=True, default=[10_000, 100_000], show_default=True)
@click.option("--partitions", default=3, show_default=True, help="The cluster's num.partitions.")
def main(sizes: tuple[int, ...], partitions: int) -> None:
    """Fill quarantine through a gateway, and time each command on that many entries."""
    rows = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        Cluster(Path(scratch, "kafka"), settings={"num.partitions": partitions}) as cluster,
        Registry() as registry,
        Issuer() as issuer,
    ):
        site, home = LimitedSite(cluster, registry, issuer), Path(scratch)
        config = home / "gateway.yml"
        config.write_text(yaml.safe_dump(site.gateway_file()))
        users = [str(uuid.uuid4()) for _ in range(_USERS)]
        for size in sizes:
            # Each entry of the second round is one user's, so that `erase` removes them all.
            for senders, commands in (
                (users, ["quarantine list", "quarantine export", "quarantine replay"]),
                (users[:1], [f"erase --yes --user {users[0]}"]),
            ):
                cluster.reset()
                site.grant()
                topic = site.topic()
                registry.register(f"{topic.name}-value", TEXT_TIME)
                _fill(site, home, topic, senders, size)
                for command in commands:
                    seconds, peak_mib = _measure([*command.split(), str(config)], size)
                    name = command.partition(" --")[0]
                    rows.append((name, f"{size:,}", f"{seconds:.1f}", f"{peak_mib:.0f}"))
    click.echo(f"{report.machine()} Apache Kafka, {partitions} partitions.\n")
    click.echo(
        report.table(["Command", "Entries", "Seconds", "Peak MiB"], sorted(rows, key=itemgetter(0)))
    )


def _fill(site: LimitedSite, home: Path, topic: Topic, users: list[str], size: int) -> None:
    with Gateway(home / "gateway", site.gateway_file()) as gateway, requests.Session() as session:
        for at, start in enumerate(range(0, size, _BATCH)):
            user = users[at % len(users)]
            values = [
                pulse() | {"time": f"at {n}"} for n in range(start, min(start + _BATCH, size))
            ]
            body = json.dumps(topic.batch(*values, key=key(user)))
            url, headers = f"{gateway.url}/topics/{topic.name}", site.headers(sub=user)
            session.post(url, body, headers=headers, timeout=60).raise_for_status()


def _measure(words: list[str], size: int) -> tuple[float, float]:
    """Return the time of a command, and the peak memory of all its processes together."""
    started_at, peak_mib = time.monotonic(), 0.0
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([SLUICEGATE, *words], stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(OSError, IndexError):
                family = [process.pid, *descendants(process.pid)]
                peak_mib = max(peak_mib, proportional_mib(family))
            time.sleep(_SAMPLE_S)
        seconds = time.monotonic() - started_at
        output.seek(max(0, output.tell() - 2000))
        if f": {size}.".encode() not in (end := output.read()) or process.returncode:
            raise click.ClickException(f"{words[:2]} did not handle every entry: {end!r}")
    return seconds, peak_mib


if __name__ == "__main__":
    main()
