"""Runs `check --json` before and after a test follows its advice."""

import json
import os
import subprocess
import time
from contextlib import contextmanager

import yaml

from tests.ops.operator import SLUICEGATE
from tests.support.gateway import merged
from tests.support.kafka_tools import run_commands

EVERYBODY = {"rules": [{"when": {}, "topics": ["*"]}]}


class Check:
    """A test changes the settings, the environment and the token between runs."""

    def __init__(self, site, directory):
        self.site, self._directory = site, directory
        self.content = site.gateway_file(auth=EVERYBODY)
        self.environment, self.options = {}, []
        self.input = {"stdin": subprocess.DEVNULL}

    def set(self, **sections):
        self.content = merged(self.content, sections)

    @property
    def config(self):
        path = self._directory / "checked.yml"
        path.write_text(yaml.safe_dump(self.content))
        return path

    def faults(self):
        """Return every finding that is not "ok"."""
        command = [SLUICEGATE, "check", self.config, "--json", *self.options]
        env = os.environ | self.environment
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=120, env=env, **self.input
        )
        found = [row for row in map(json.loads, result.stdout.splitlines()) if row["level"] != "ok"]
        assert result.returncode == any(row["level"] == "problem" for row in found), result.stderr
        assert result.stderr.startswith("Problems: ") and all(row["fix"] for row in found)
        return found

    @contextmanager
    def mending(self, *codes):
        """Yield each code's findings as one. The block must make all of them go."""
        before = self._until(lambda found: {*codes} <= found)
        found = [_joined([row for row in before if row["code"] == code]) for code in codes]
        yield found if len(found) > 1 else found[0]
        self._until(lambda found: found.isdisjoint(codes))

    def _until(self, condition):
        """Brokers notice a fault, or apply a change, a moment after it has happened."""
        deadline = time.monotonic() + 60
        while True:
            faults = self.faults()
            if condition({row["code"] for row in faults}):
                return faults
            assert time.monotonic() < deadline, faults

    def run(self, *findings):
        commands = [command for finding in findings for command in finding["commands"]]
        run_commands(commands, self._directory, self.site.broker.bootstrap)


def _joined(rows):
    texts = {name: "\n".join(row[name] for row in rows) for name in ("text", "fix")}
    return rows[0] | texts | {"commands": [each for row in rows for each in row["commands"]]}
