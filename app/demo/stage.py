"""The embedded services, with the real gateway running over them."""

import errno
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import click
import requests
import yaml

import schemas
from app.demo.broker import Broker
from app.demo.issuer import Issuer
from app.demo.registry import Registry
from workers.pool.launcher import module_command

TOPIC = "heart_rate"
JSON_V2 = "application/vnd.kafka.avro.v2+json"
_START_TIMEOUT_S = 60
_SETTING_PREFIXES = (
    "ACTIVITY_",
    "CONSOLE_",
    "GATEWAY_",
    "KAFKA_",
    "QUARANTINE_",
    "QUOTAS_",
    "RETRIES_",
    "SERVER_REHEARSAL",
)


@dataclass(frozen=True, slots=True)
class EmbeddedServices:
    #: The gateway's scheme, host and port.
    site: str
    broker: Broker
    registry: Registry
    issuer: Issuer
    config_file: Path
    log_file: Path


@dataclass(frozen=True, slots=True)
class Stage(EmbeddedServices):
    """The services with the tour's topic and token job, and a running gateway."""

    gateway: subprocess.Popen[bytes]
    job_file: Path
    key_schema_id: int
    value_schema_id: int

    @property
    def url(self) -> str:
        return f"{self.site}/kafka"


@contextmanager
def own_services(port: int) -> Iterator[EmbeddedServices]:
    """Start the embedded services, and write the settings of a gateway on this port."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        state = "is in use" if error.errno == errno.EADDRINUSE else "is not open to this user"
        raise click.ClickException(f"Port {port} {state}. Choose another with --port.") from None
    with (
        tempfile.TemporaryDirectory(prefix="sluicegate-demo-") as scratch,
        Broker() as broker,
        Registry() as registry,
        Issuer() as issuer,
    ):
        site, config = f"http://127.0.0.1:{port}", Path(scratch, "gateway.yml")
        settings = {
            "server": {"baseUri": f"{site}/kafka/"},
            "kafka": {
                "producer": {"bootstrap.servers": broker.bootstrap},
                "serialization": {"schema.registry.url": registry.url},
                # The gateway then notices a developer's changed schema within a second.
                "schemaRefresh": 1,
            },
            "auth": {"managementPortalUrl": issuer.url},
            "console": {
                "portal": {
                    "url": issuer.url,
                    "clientId": issuer.client_id,
                    "clientSecret": issuer.client_secret,
                }
            },
        }
        config.write_text(yaml.safe_dump(settings))
        yield EmbeddedServices(
            site, broker, registry, issuer, config, config.with_name("gateway.log")
        )


@contextmanager
def stage(port: int) -> Iterator[Stage]:
    with own_services(port) as own:
        own.broker.create_topic(TOPIC)
        key_id = own.registry.register(f"{TOPIC}-key", schemas.read("observation_key"))
        value_id = own.registry.register(f"{TOPIC}-value", schemas.read("heart_rate"))
        job_file = write_job(own.config_file.parent, own.issuer)
        with running_gateway(own, "app.server", {}, is_quiet=True) as gateway:
            shared = own.site, own.broker, own.registry, own.issuer, own.config_file, own.log_file
            yield Stage(*shared, gateway, job_file, key_id, value_id)


def write_job(home: Path, issuer: Issuer) -> Path:
    key_file = home / "master.key"
    key_file.touch(0o600)
    key_file.write_text(secrets.token_hex(16))
    facts = {
        "home": home,
        "issuer": issuer.url,
        "client.id": issuer.client_id,
        "client.secret": issuer.client_secret,
        "refresh.token": issuer.refresh_token,
    }
    job = files(__package__).joinpath("token.pull").read_text(encoding="utf-8")
    path = home / "token.pull"
    path.write_text(job + "".join(f"demo.{k}={v}\n" for k, v in facts.items()), encoding="utf-8")
    return path


def own_command(module: str) -> tuple[list[str], dict[str, str]]:
    """Return the command and environment that run a module of Sluicegate for the demo.

    Variables that would point it at real services or change its settings are left out.
    """
    command, inherited = module_command(module)
    return command, {k: v for k, v in inherited.items() if not k.startswith(_SETTING_PREFIXES)}


@contextmanager
def running_gateway(
    services: EmbeddedServices, module: str, variables: dict[str, str], *, is_quiet: bool = False
) -> Iterator[subprocess.Popen[bytes]]:
    """Its standard error goes to the log, and so does its standard output if it `is_quiet`."""
    command, environ = own_command(module)
    # Under --schemas each web worker prints what is new in a topic, so two would print it twice.
    environ |= variables | {"GATEWAY_CONFIG": str(services.config_file), "WEB_CONCURRENCY": "1"}
    log_file, url = services.log_file, f"{services.site}/kafka"
    with log_file.open("wb") as log:
        gateway = subprocess.Popen(
            command, env=environ, stdout=log if is_quiet else None, stderr=log
        )
    try:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not _is_ready(url):
            if gateway.poll() is not None or time.monotonic() > deadline:
                raise click.ClickException(f"The gateway did not start:\n{log_file.read_text()}")
            time.sleep(0.1)
        yield gateway
    finally:
        gateway.terminate()
        gateway.wait()


def _is_ready(url: str) -> bool:
    with suppress(requests.RequestException):
        return requests.get(f"{url}/health/ready", timeout=5).ok
    return False
