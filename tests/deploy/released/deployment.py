"""A small study that a released version serves first, and today's version afterwards."""

import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from string import Template

import requests
import yaml

from app.demo.issuer import Issuer
from app.demo.registry import Registry
from tests.deploy.commands import answers
from tests.support.daemon import Daemon, unused_port
from tests.support.gateway import gateway_file
from tests.support.site import BINARY, JSON_V2, OBSERVATION_KEY, key

HERE = Path(__file__).parent
DATA_TOPICS = ("notes", "legacy_notes", "orders.eu")
PROVIDER = "https://login.example.org/realms/shop"
CONNECTOR = {"grant_type": "client_credentials", "client_id": "fitbit", "sub": "fitbit"}


def note_schema(*symbols):
    mood = {"type": "enum", "name": "Mood", "symbols": list(symbols)}
    fields = [{"name": "text", "type": "string"}, {"name": "mood", "type": mood}]
    return {"type": "record", "name": "Note", "fields": fields}


#: The second version makes a note with the mood `BAD` valid.
NOTE, MENDED_NOTE = note_schema("GOOD"), note_schema("GOOD", "BAD")


def batch(user, *texts, mood="GOOD", **members):
    values = [{"text": text, "mood": mood} for text in texts]
    records = [{"key": key(user), "value": value, **members} for value in values]
    return {"key_schema_id": 1, "value_schema_id": 2, "records": records}


class Deployment:
    """The registry, the issuers and the `gateway.yml` of one version, around a Kafka cluster."""

    def __init__(self, directory, kafka, version, sluicegate):
        self.directory, self.kafka, self.version = directory, kafka, version
        self.config = directory / "gateway.yml"
        self._sluicegate = sluicegate

    def __enter__(self):
        with ExitStack() as stack:
            self.registry = stack.enter_context(Registry())
            self.issuer, self.provider = (stack.enter_context(Issuer()) for _ in range(2))
            self.registry.register("notes-key", OBSERVATION_KEY)
            for topic in DATA_TOPICS:
                self.registry.register(f"{topic}-value", NOTE)
            self.registry.register("legacy_notes-key", OBSERVATION_KEY)
            self.config.write_text(self._settings())
            self._url = yaml.safe_load(self.config.read_text())["server"]["baseUri"]
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_):
        self._close()

    def _settings(self):
        if self.version == "0.1":
            places = self.kafka.bootstrap, self.registry.url, self.issuer.url
            return yaml.safe_dump(gateway_file(*places, quarantine={"topic": "held"}))
        return Template((HERE / "gateway-0.2.yml").read_text()).substitute(
            port=unused_port(),
            bootstrap=self.kafka.bootstrap,
            registry_url=self.registry.url,
            issuer_url=self.issuer.url,
            provider_url=self.provider.url,
        )

    @contextmanager
    def gateway(self, **variables):
        """Leaving stops the gateway in the orderly way, so that it writes its activity."""
        command, log = [self._sluicegate, "serve", self.config], self.directory / "gateway.log"
        daemon = Daemon(command, log, cwd=self.directory, env=os.environ | variables)
        try:
            daemon.wait_until(lambda: answers(f"{self._url}health/ready"), timeout_s=60)
            yield
            daemon.send_signal(signal.SIGTERM)
            daemon.wait(120)
        finally:
            daemon.kill()

    def run(self, *words):
        command = [self._sluicegate, *words, self.config]
        options = {"cwd": self.directory, "stdin": subprocess.DEVNULL, "timeout": 120}
        return subprocess.run(command, capture_output=True, text=True, **options)

    def rows(self, *words):
        result = self.run(*words, "--json")
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def token(self, user, **claims):
        return self.issuer.token(**{"sub": user, "user_name": user} | claims)

    def device_token(self, subject):
        claims = {"iss": PROVIDER, "aud": "sluicegate", "sub": subject, "scope": "notes"}
        times = {"iat": int(time.time()), "exp": int(time.time()) + 3600}
        return self.provider.sign(claims | times | {"realm_access": {"roles": ["device"]}})

    def post(self, token, body, topic="notes", headers=None):
        is_binary = isinstance(body, bytes)
        own = {"Authorization": f"Bearer {token}", "Content-Type": BINARY if is_binary else JSON_V2}
        data, url = body if is_binary else json.dumps(body), f"{self._url}topics/{topic}"
        return requests.post(url, data, headers=own | (headers or {}), timeout=60)
