"""What all commands share: lazy loading, and one way to report a failure."""

import subprocess
import sys

import pytest
from click.testing import CliRunner
from flask import Flask

from app.cli import add_commands, main
from tests.support.shared import ROOT

ENTRY_POINTS = {"sluicegate": "from app.cli import main", "flask": "from flask.cli import main"}
GATEWAY = ("confluent_kafka", "gunicorn", "workers", "app.codec", "app.publish", "app.demo")


def run_sluicegate(*words):
    return CliRunner().invoke(main, words)


def run_flask(*words):
    app = Flask(__name__)
    add_commands(app)
    return app.test_cli_runner().invoke(args=words)


def imported_modules(entry, *words):
    list_modules = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    command = [sys.executable, "-c", f"{list_modules}; {ENTRY_POINTS[entry]}; main()", *words]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    return result.stdout.splitlines()[-1].split()


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("words", [["--help"], ["token-refresh", "absent.pull"]], ids=" ".join)
def test_help_and_the_token_job_import_nothing_of_the_gateway(entry, words):
    modules = imported_modules(entry, *words)

    assert "app.tokens.commands" in modules
    assert [name for name in modules if name.startswith(GATEWAY)] == []


def test_status_imports_nothing_of_the_web_console():
    modules = imported_modules("sluicegate", "status", "absent.yml")

    assert "app.console.attention" in modules
    assert {"app.console.web", "gunicorn"}.isdisjoint(modules)


@pytest.mark.parametrize("name", sorted(main.commands))
def test_every_listed_command_has_its_own_help(name):
    result = run_sluicegate(name, "--help")

    assert result.exit_code == 0
    assert result.stdout.startswith(f"Usage: main {name} [OPTIONS]")


@pytest.mark.parametrize("run", [run_sluicegate, run_flask])
@pytest.mark.parametrize(
    "words", ["block list", "console", "digest", "erase --user u-1", "quarantine list", "status"]
)
def test_missing_settings_are_reported_in_one_line(run, words, tmp_path):
    result = run(*words.split(), str(tmp_path / "absent.yml"))

    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1
    assert line.startswith("Error: ") and "absent.yml cannot be read" in line


def test_a_bug_keeps_its_traceback(monkeypatch):
    def fail(_):
        raise KeyError("a bug")

    monkeypatch.setattr("app.console.status.load_settings", fail)

    assert isinstance(run_sluicegate("status").exception, KeyError)
