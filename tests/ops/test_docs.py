"""The manual names everything that an operator can meet."""

import re

import click
import pytest

from app.proxy import request_log as log
from app.quarantine import cli
from tests import error_table
from tests.support.gateway import ROOT

PAGE = (ROOT / "docs/guides/monitor.md").read_text()


def test_the_table_of_errors_is_the_generated_one():
    assert error_table.PAGE.read_text() == error_table.generated_page(), error_table.__doc__


def alerts():
    return re.findall(r"alert: (\w+)", (ROOT / "docker" / "alerts.yml").read_text())


def log_members():
    return log._Line.__struct_fields__


def test_the_commands_page_names_every_option_of_quarantine():
    page = (ROOT / "docs/reference/commands.md").read_text()
    parameters = [p for command in cli.quarantine.commands.values() for p in command.params]
    names = [parameter.opts[0] for parameter in parameters if isinstance(parameter, click.Option)]

    assert names and [name for name in names if f"`{name}" not in page] == []


@pytest.mark.parametrize("names", [alerts, log_members])
def test_the_page_names_all(names):
    assert names() and [name for name in names() if f"`{name}`" not in PAGE] == []
