"""The benchmark must keep working. Its figures are not judged here."""

import subprocess
import sys

from benchmarks.coverage import surveyed
from tests.support.shared import ROOT, shared


def test_the_benchmark_reports_every_load():
    shared("radar-schemas")
    options = ["--rounds", "1", "--seconds", "0.1", "--no-survey"]
    command = [sys.executable, "-m", "benchmarks", *options]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=180)
    assert "Traceback" not in run.stderr
    assert run.stdout.count("| Sluicegate |") == 6
    assert "| JSON / bare producer |" in run.stdout


def test_every_radar_schema_stays_on_the_compiled_path_as_real_clients_send_it(site, tmp_path):
    with surveyed(site, tmp_path) as (survey, cases):
        counts = survey.compiled(cases)
    assert len(counts) == 11
    assert set(counts.values()) == {222}
