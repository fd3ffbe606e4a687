"""The pages hang together."""

import re

import pytest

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
