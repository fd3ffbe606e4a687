"""The pages hang together, and show only commands that exist."""

import re

import pytest
from click.testing import CliRunner

from app.cli import main
from tests.support.shared import ROOT

MANUAL = sorted(path.relative_to(ROOT) for path in ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *(ROOT / path for path in MANUAL)]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.is_file(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [path for path in MANUAL if f"({path})" not in readme] == []


def test_every_command_that_a_page_shows_has_its_options():
    text = "".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
    shown = re.findall(r"^ *sluicegate ((?:block |quarantine )?[a-z-]+)([^#|\n]*)", text, re.M)

    assert shown
    for command, arguments in shown:
        result = CliRunner().invoke(main, [*command.split(), "--help"])
        assert result.exit_code == 0, command
        assert set(re.findall(r"--[a-z-]+", arguments)) <= set(result.output.split()), arguments
