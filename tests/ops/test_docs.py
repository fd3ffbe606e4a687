"""The operations page names everything that an operator can meet."""

import re

import click
import pytest

from app.errors import Reason
from app.proxy import request_log as log
from app.quarantine import cli
from tests.support.gateway import ROOT

PAGE = (ROOT / "docs/guides/monitor.md").read_text()


def test_every_check_has_a_row_with_its_status():
    rows = re.findall(r"^\| ([\d, ]+) \| (.+?) \|", PAGE, re.MULTILINE)

    def is_listed(reason):
        return any(str(reason.status) in row[0] and f"`{reason}`" in row[1] for row in rows)

    assert [reason for reason in Reason if not is_listed(reason)] == []


def alerts():
    return re.findall(r"alert: (\w+)", (ROOT / "docker" / "alerts.yml").read_text())


def log_members():
    return log._Line.__struct_fields__


def test_the_quarantine_page_names_every_option():
    page = (ROOT / "docs/guides/quarantine.md").read_text()
    parameters = [p for command in cli.quarantine.commands.values() for p in command.params]
    names = [parameter.opts[0] for parameter in parameters if isinstance(parameter, click.Option)]

    assert names and [name for name in names if f"`{name}" not in page] == []


@pytest.mark.parametrize("names", [alerts, log_members])
def test_the_page_names_all(names):
    assert names() and [name for name in names() if f"`{name}`" not in PAGE] == []
