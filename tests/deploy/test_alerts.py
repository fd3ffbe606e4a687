from pathlib import Path

import pytest
import yaml

from tests.deploy.commands import run
from tests.support.gateway import ROOT
from tests.support.tools import require

RULES = ROOT / "docker" / "alerts.yml"
CASES = Path(__file__).with_name("alert_cases.yml")


@pytest.mark.external
def test_the_rules_are_valid_and_fire_only_when_they_should():
    run(require("promtool"), "check", "rules", RULES)

    assert "SUCCESS" in run(require("promtool"), "test", "rules", CASES)


def test_every_alert_is_seen_to_fire():
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    tests = yaml.safe_load(CASES.read_text())["tests"]

    fired = {c["alertname"] for test in tests for c in test["alert_rule_test"] if "exp_alerts" in c}

    assert fired == {rule["alert"] for rule in group["rules"]}
