"""The `demo` command: fetch a token, post a batch, read it back, and see two posts refused."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import requests
from confluent_kafka import KafkaException

import schemas
from app.codec.schema.parse import parse_schema
from app.demo.console import open_in_browser, running_console
from app.demo.developer import serve_folder
from app.demo.records import decode
from app.demo.stage import JSON_V2, TOPIC, Stage, own_command, stage
from app.demo.study import simulated_study
from app.tokens import TokenAuth, TokenError

_PULSES = (61.0, 64.5, 72.0)
_BLOCK_WITHIN_S = 2


@click.command()
@click.option("--once", is_flag=True, help="Exit after the round trip.")
@click.option("--port", default=8090, show_default=True, type=click.IntRange(1, 65535))
@click.option(
    "--schemas",
    "folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Serve your own topics: files named TOPIC-value.avsc, or a checkout of RADAR-Schemas.",
)
def demo(once: bool, port: int, folder: Path | None) -> None:
    """Run both jobs, or your own topics, on an embedded broker, registry and token issuer."""
    # Everything here is on loopback, which a proxy could not reach.
    os.environ["no_proxy"] = "127.0.0.1"
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    click.echo("Starting the gateway over an embedded broker, schema registry and token issuer.")
    click.echo("They listen on loopback only and keep nothing.")
    if folder:
        serve_folder(folder, port, once=once)
        return
    with stage(port) as scene:
        try:
            authorization = _round_trip(scene)
        except (TokenError, requests.RequestException, KafkaException) as error:
            raise click.ClickException(f"The round trip failed: {error}") from None
        if once:
            click.echo("\nThe round trip worked. Run without --once to see the console.")
            return
        words = ["curl", f"{scene.url}/topics/{TOPIC}", "-H", f"Content-Type: {JSON_V2}"]
        body = json.dumps(_batch(scene, "u-1", _PULSES[:1]), separators=(",", ":"))
        words += ["-H", f"Authorization: {authorization}", "-d", body, "--noproxy", "127.0.0.1"]
        click.echo("\nA simulated study is sending its first month of data.")
        with suppress(KeyboardInterrupt), simulated_study(scene), running_console(scene) as link:
            click.echo(f"\nPost a record yourself:\n\n{shlex.join(words)}\n")
            click.echo("The simulated study's phones go on posting.")
            click.echo(f"Five participants need a call. The console shows why:\n\n{link}\n")
            status = shlex.join([sys.argv[0], "status", str(scene.config_file), "--attention"])
            click.echo(f"Or in another terminal:\n\n{status}\n")
            open_in_browser(link)
            click.echo(f"Serving on {scene.url}/ until Ctrl-C. Its log is {scene.log_file}")
            scene.gateway.wait()
            raise click.ClickException("The gateway has stopped.")


def _round_trip(scene: Stage) -> str:
    """Run the demo's steps, and return the Authorization header that they used."""
    auth = TokenAuth(scene.job_file)

    def post(batch: dict[str, Any], expected_status: int) -> requests.Response:
        url, headers = f"{scene.url}/topics/{TOPIC}", {"Content-Type": JSON_V2}
        reply = requests.post(url, json.dumps(batch), headers=headers, auth=auth, timeout=30)
        click.echo(f"   {reply.status_code} {reply.text}")
        if reply.status_code != expected_status:
            raise click.ClickException(f"Expected status {expected_status}.")
        return reply

    click.echo(f"\n1. The token job {scene.job_file.name} fetches a token for the participant u-1.")
    prepared = auth(requests.Request("POST", scene.url).prepare())
    for path in scene.job_file.parent.rglob("*.avro"):
        mode = path.stat().st_mode & 0o777
        click.echo(f"   Stored encrypted, mode {mode:o}: {path.relative_to(scene.job_file.parent)}")

    click.echo(f"\n2. u-1 posts {len(_PULSES)} heart rates with it.")
    post(_batch(scene, "u-1", _PULSES), 200)

    click.echo("\n3. Kafka has them, as Avro.")
    values = []
    for message in scene.broker.read(TOPIC):
        values.append(_decode("heart_rate", message.value()))
        click.echo(f"   {_decode('observation_key', message.key())} {values[-1]}")
    if [value["beatsPerMinute"] for value in values] != list(_PULSES):
        raise click.ClickException("Kafka does not hold what was posted.")

    click.echo("\n4. u-1 posts a record that belongs to u-2.")
    post(_batch(scene, "u-2", _PULSES[:1]), 403)

    click.echo("\n5. u-1 withdraws consent, and the same token stops working until they rejoin.")
    _run_block(scene, "add", "--user", "u-1", "--reason", "Withdrew consent")
    post(_batch(scene, "u-1", _PULSES[:1]), 403)
    _run_block(scene, "remove", "--user", "u-1")
    if len(scene.broker.read(TOPIC)) != len(_PULSES):
        raise click.ClickException("A refused record was stored.")
    post(_batch(scene, "u-1", _PULSES[:1]), 200)
    return str(prepared.headers["Authorization"])


def _run_block(scene: Stage, action: str, *options: str) -> None:
    """Run the operator's command, and wait as long as gateways may take to obey it."""
    click.echo(f"   $ {shlex.join(['sluicegate', 'block', action, 'gateway.yml', *options])}")
    command, environ = own_command("app")
    command += ["block", action, str(scene.config_file), *options]
    result = subprocess.run(command, env=environ, capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(f"The block command failed: {result.stderr.strip()}")
    click.echo(f"   {result.stdout.strip()}")
    time.sleep(_BLOCK_WITHIN_S)


def _batch(scene: Stage, user: str, pulses: tuple[float, ...]) -> dict[str, Any]:
    key = {"projectId": {"string": "radar"}, "userId": user, "sourceId": "s-1"}
    now = int(time.time())
    return {
        "key_schema_id": scene.key_schema_id,
        "value_schema_id": scene.value_schema_id,
        "records": [
            {"key": key, "value": {"time": now + at, "beatsPerMinute": pulse, "confidence": None}}
            for at, pulse in enumerate(pulses)
        ],
    }


def _decode(schema_name: str, framed: bytes | None) -> Any:
    return decode(parse_schema(schemas.read(schema_name)).root, framed or b"")
