"""The console in Chromium, over a real gateway."""

import csv
from urllib.parse import urlencode

import pytest

from tests.console.running import running_console
from tests.console.support import DOWN, ENTER, FORMULA, MARKUP, TAB
from tests.ops.operator import Operator
from tests.support.gateway import wait_for


@pytest.fixture(scope="module")
def console(study, tmp_path_factory):
    config = Operator(tmp_path_factory.mktemp("console"), study).config
    with running_console(config, "--port", "0") as console:
        yield console


@pytest.fixture
def visit(browser, console):
    def visit(path, **parameters):
        browser.open(f"{console.url}{path}?{urlencode(parameters | {'secret': console.secret})}")

    return visit


def test_only_the_link_opens_it_and_the_secret_leaves_the_address(browser, console):
    browser.open(console.url)
    assert browser.texts("h1") == ["You are not logged in"]

    browser.open(console.link)
    assert browser.texts(".projects strong") == [MARKUP, "radar", "radar"]
    assert console.secret not in browser.driver.current_url
    browser.driver.refresh()
    assert browser.texts("h2") == ["Rehearsal"]
    assert browser.driver.execute_script("return document.cookie") == ""


def test_a_project_has_the_stuck_and_the_silent_first(browser, visit):
    visit("/project", project="radar")

    assert browser.texts("[data-row]") == ["zoe", "ben", MARKUP, FORMULA, "ana"]
    assert browser.texts(".row .badge") == ["Stuck", "Silent", *["Sending"] * 3]
    assert browser.texts(".tiles strong") == ["5", "1", "1", "3"]
    assert len(browser.texts(".row.silent .heat i")) == 30
    assert browser.find(".row.silent .l4").get_attribute("title").endswith(": 9 records")
    browser.find(".tiles .silent").click()
    browser.wait_for("[data-row]", ["ben"])
    browser.find(".row .heat i").click()
    browser.wait_for("h1", ["ben"])


def test_search_and_a_participant_can_be_reached_by_keyboard(browser, visit):
    visit("/project", project="radar")
    browser.press(TAB)
    assert browser.texts(":focus") == ["Skip to the content"]

    browser.press("/", "ZO")
    browser.wait_for("[data-row]", ["zoe"])
    browser.press(DOWN, ENTER)

    browser.wait_for(".problem h2", ["Login no longer valid"])
    assert browser.texts(".problem dt")[:2] == ["Why", "What to do"]
    assert "The token has expired" in browser.find(".problem code").text
    assert browser.texts(".source") == ["s-1"]


def test_a_participants_quarantine_is_shown_without_its_values(browser, visit):
    wait_for(
        lambda: visit("/participant", project="radar", user="ana") or browser.texts(".list li"),
        "it",
    )

    (entry,) = browser.texts(".list li")
    assert entry.startswith("2 records of topic_") and "value.time" in entry
    assert "private" not in browser.driver.page_source


def test_a_block_is_shown_with_its_reason(browser, visit):
    wait_for(lambda: visit("/participant", project="radar", user="ben") or browser.texts("q"), "it")

    assert browser.texts(".problem h2")[0] == "This participant has a block"
    assert browser.texts("q") == [f"Lost {MARKUP}"]


def test_a_rehearsal_has_a_view_of_its_own(browser, visit):
    visit("/project", project="radar", rehearsal=1)

    assert browser.texts("[data-row]") == ["ray"]
    assert browser.texts(".row .badge") == ["Would be refused"]
    browser.find("[data-row]").click()
    browser.wait_for(".problem h2", ["Not allowed to send this"])


@pytest.mark.parametrize("width", [320, 1280])
def test_every_view_fits_keeps_markup_as_text_and_loads_only_its_own(
    browser, visit, console, width
):
    browser.reset(width)
    for path, parameters in [
        ("/", {}),
        ("/project", {"project": "radar", "days": 90}),
        ("/project", {"project": "radar", "search": MARKUP}),
        ("/project", {"project": MARKUP}),
        ("/participant", {"project": "radar", "user": MARKUP}),
    ]:
        visit(path, **parameters)
        run = browser.driver.execute_script
        assert MARKUP in browser.texts("bdi") and browser.texts("main img, main script") == []
        assert run("return document.documentElement.scrollWidth") <= width
        loaded = run("return performance.getEntriesByType('resource').map(each => each.name)")
        assert loaded and all(url.startswith(f"{console.url}/") for url in loaded)
        assert browser.driver.get_log("browser") == []


def test_the_export_keeps_a_formula_as_text(browser, visit, downloads):
    visit("/project", project="radar")

    browser.find("[download]").click()

    wait_for((downloads / "radar.csv").exists, "the download")
    with (downloads / "radar.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["user"] for row in rows] == ["zoe", "ben", MARKUP, f"'{FORMULA}", "ana"]
    assert (rows[0]["check"], rows[1]["records"], len(rows[0])) == ("token_rejected", "9", 41)
