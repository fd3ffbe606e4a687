"""The commands of a gateway's operator."""

import copy
import json
import subprocess
import sys
import uuid
from pathlib import Path

import yaml
from click.testing import CliRunner

from app.cli import main
from tests.support.memory_kafka import MemoryKafka
from tests.support.site import HEART_RATE

SLUICEGATE = str(Path(sys.executable).with_name("sluicegate"))


def heart_rate(**types):
    """The HeartRate schema with these fields given another type, or added."""
    schema = copy.deepcopy(HEART_RATE)
    for field in schema["fields"]:
        field["type"] = types.pop(field["name"], field["type"])
    schema["fields"] += [{"name": name, "type": type_} for name, type_ in types.items()]
    return schema


def for_everybody(broker):
    """The `quarantine` section that holds every sender's records. A pool creates its own topic."""
    if isinstance(broker, MemoryKafka):
        broker.create_quarantine()
    return {"enabled": True}


def scram_logins(security, **accounts):
    """The `kafka` section. The producer and the admin client are the writer unless named."""
    return {
        client: {
            "bootstrap.servers": security.scram_bootstrap,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.jaas.config": accounts.get(client, security.writer).jaas(),
        }
        for client in ("producer", "admin")
    }


class Operator:
    def __init__(self, directory, content):
        self.config = directory / f"{uuid.uuid4().hex[:8]}.yml"
        self.config.write_text(yaml.safe_dump(content))

    def quarantine(self, *words, **options):
        return self.run("quarantine", *words, **options)

    def run(self, *words, **options):
        arguments = [*words, str(self.config)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False, color=True, **options)

    def rows(self, *words):
        return [json.loads(line) for line in self.quarantine(*words, "--json").stdout.splitlines()]

    def check(self, *words, **options):
        options = options or {"stdin": subprocess.DEVNULL}
        command = [SLUICEGATE, "check", str(self.config), *words]
        result = subprocess.run(command, capture_output=True, text=True, timeout=90, **options)
        assert result.stderr == ""
        return result
