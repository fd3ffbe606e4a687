"""The operations page names everything that an operator can meet."""

import re

import click
import pytest

from app.ops import cli, log
from app.proxy import failures
from tests.support.gateway import ROOT

PAGE = (ROOT / "docs" / "operations.md").read_text()


def test_every_check_has_a_row_with_its_status():
    kinds = {*failures._BY_TYPE.values(), *failures._BY_CAUSE.values(), failures._UNKNOWN}
    rows = re.findall(r"^\| ([\d, ]+) \| (.+?) \|", PAGE, re.MULTILINE)

    def is_listed(kind):
        return any(str(kind.status) in row[0] and f"`{kind.check}`" in row[1] for row in rows)

    assert [kind.check for kind in kinds if not is_listed(kind)] == []


def alerts():
    return re.findall(r"alert: (\w+)", (ROOT / "docker" / "alerts.yml").read_text())


def log_members():
    return log._Line.__struct_fields__


def options():
    parameters = [p for command in cli.quarantine.commands.values() for p in command.params]
    return [parameter.opts[0] for parameter in parameters if isinstance(parameter, click.Option)]


@pytest.mark.parametrize("names", [alerts, log_members, options])
def test_the_page_names_all(names):
    assert names() and [name for name in names() if f"`{name}`" not in PAGE] == []
