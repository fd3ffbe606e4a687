"""`scripts/test` runs the tests that need more than Python only with --all."""

import subprocess
import sys

import pytest

from tests.support.shared import ROOT

SAMPLE = """
import sys
import pytest
from tests.support.tools import require

@pytest.fixture
def keycloak():
    return require(sys.executable)

@pytest.fixture
def realm(keycloak):
    return keycloak

def test_by_fixture(realm):
    pass

@pytest.mark.external
def test_by_mark():
    require(sys.executable)

def test_forgotten():
    require(sys.executable)
"""


@pytest.mark.parametrize(
    ("options", "outcome"), [([], "1 failed, 2 deselected"), (["--all"], "1 failed, 2 passed")]
)
def test_external_tests_wait_for_all_and_a_forgotten_mark_fails(tmp_path, options, outcome):
    sample = tmp_path / "test_sample.py"
    sample.write_text(SAMPLE)
    own_files = ["--rootdir", tmp_path, "--confcutdir", tmp_path]
    command = [sys.executable, "-m", "pytest", "-c", "pyproject.toml", *own_files, *options, sample]

    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)

    assert outcome in run.stdout
    assert f"test_forgotten needs {sys.executable}, so mark it" in run.stdout
