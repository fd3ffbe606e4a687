"""The benchmark must keep working. Its figures are not judged here."""

import subprocess
import sys

import pytest

from app.demo.broker import Broker
from app.demo.registry import Registry
from benchmarks.coverage import surveyed
from tests.support.shared import ROOT, shared
from tests.support.site import Site


def test_the_benchmark_reports_every_load():
    options = ["--rounds", "1", "--seconds", "0.1", "--compression", "lz4"]
    command = [sys.executable, "-m", "benchmarks", *options]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("| Sluicegate |") == 15
    assert "| JSON / bare producer |" in run.stdout
    assert "| One record / empty Flask view |" in run.stdout
    assert "Compression: lz4." in run.stdout


def test_the_policy_benchmark_reports_its_figures():
    options = ["--rounds", "1", "--seconds", "0.1", "--blocks", "1000"]
    command = [sys.executable, "-m", "benchmarks.policy", *options]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("| CPU for a post") == 2
    assert "changes to the list took effect" in run.stdout


def test_the_fleet_run_reports_a_row_and_exits_as_that_says():
    shared("radar-schemas")
    command = [sys.executable, "-m", "benchmarks.fleet", "--load", "cold-caches"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert "| 500 posts at once" in run.stdout and "got 200" in run.stdout, run.stderr
    assert run.returncode == ("| NO |" in run.stdout)


def test_every_radar_schema_stays_on_the_compiled_path_as_real_clients_send_it(site, tmp_path):
    # Its hundreds of topics would slow every later test that lists those of the shared broker.
    with (
        Broker() as broker,
        Registry() as registry,
        surveyed(Site(broker, registry, site.issuer), tmp_path) as (survey, cases),
    ):
        counts = survey.compiled(cases)
    assert len(counts) == 11
    assert set(counts.values()) == {222}


@pytest.mark.external
def test_the_quarantine_benchmark_times_each_command():
    command = [sys.executable, "-m", "benchmarks.quarantine", "--entries", "600"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("| 600 |") == 4


def test_the_start_up_of_each_command_is_timed():
    command = [sys.executable, "-m", "benchmarks.commands", "--rounds", "1"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert run.returncode == 0, run.stderr
    assert "| serve |" in run.stdout and "| token-refresh |" in run.stdout
