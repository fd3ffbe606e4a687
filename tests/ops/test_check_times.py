import time
from types import SimpleNamespace

import pytest

from app.check import times as check_times

DAY_S = 24 * 3600


@pytest.mark.parametrize(
    ("ahead_s", "expected"),
    [(0, []), (7200, [("problem", "120 min ahead of")]), (-600, [("warning", "10 min behind")])],
)
def test_a_wrong_clock_is_named(settings_with, monkeypatch, ahead_s, expected):
    monkeypatch.setattr(check_times, "time", SimpleNamespace(time=lambda: time.time() + ahead_s))
    findings = list(check_times.time_findings(settings_with()))
    assert [finding.level for finding in findings] == [level for level, _ in expected]
    assert all(words in found.text for found, (_, words) in zip(findings, expected, strict=True))


@pytest.mark.parametrize(("days_left", "level"), [(-1, "problem"), (13, "warning"), (15, "ok")])
def test_a_certificate_near_its_end_is_named(days_left, level):
    finding = check_times.certificate_finding(100 * DAY_S, (100 - days_left) * DAY_S)
    assert finding.level == level
    assert "1970-04-11" in finding.text
