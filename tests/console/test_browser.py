"""The console in Chromium, over a real gateway."""

import csv
import os
import signal
from urllib.parse import urlencode

import pytest

from tests.console.running import running_console
from tests.console.support import DOWN, ENTER, FORMULA, LONG_TOPIC, MARKUP, TAB
from tests.ops.operator import Operator
from tests.support.gateway import descendants, thread_count, wait_for


@pytest.fixture(scope="module")
def console(live_study, tmp_path_factory):
    config = Operator(tmp_path_factory.mktemp("console"), live_study).config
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


def test_a_project_opens_on_the_call_list(browser, visit):
    visit("/project", project="radar")

    assert browser.texts("[data-row]") == ["zoe", "ana", MARKUP, "ben"]
    assert browser.texts(".row .badge") == ["Refused", "In quarantine", "Wrong clock", "Stopped"]
    assert browser.texts(".row.stopped .why") == [
        f"Stopped s-1: {LONG_TOPIC} Last measured 3 days ago"
    ]
    assert browser.texts(".tiles strong") == ["4", "2", "1", "7"]
    assert len(browser.texts(".row.stopped .heat i")) == 30
    assert "9 dated by arrival" in browser.find(".row.stopped .l4.arrival").get_attribute("title")
    browser.find(".tiles a:nth-child(3)").click()
    browser.wait_for(".row .badge", ["Blocked"])
    browser.find(".badges .stopped").click()
    browser.wait_for("[data-row]", ["ben"])
    browser.find(".row .heat i").click()
    browser.wait_for("h1", ["ben"])


def test_the_heat_map_can_be_narrowed_to_one_topic(browser, visit):
    visit("/project", project="radar")
    assert len(browser.texts(".heat .l4")) == 5

    browser.find("[name=topic]").send_keys(LONG_TOPIC)

    browser.wait_for(".heat .l4", [""] * 3)


def test_the_second_view_groups_by_cause_and_leads_to_the_participant(browser, visit):
    visit("/project", project="radar")

    browser.find(".title .segments a:last-child").click()

    browser.wait_for(
        "h2", ["Login no longer valid: 1 participant", "Records in quarantine: 1 participant"]
    )
    browser.find(".quarantined [data-row]").click()
    browser.wait_for("h1", ["ana"])


def test_a_page_keeps_its_focus_and_open_table_as_it_updates(browser, visit):
    visit("/participant", project="radar", user="zoe")
    browser.find("#numbers summary").send_keys(ENTER)
    browser.driver.execute_script("document.querySelector('h1').textContent = 'outdated'")

    browser.update()

    assert browser.texts("h1") == ["zoe"]
    assert browser.texts("details[open] > :focus") == ["Day by day, in numbers"]


def test_a_page_says_when_the_console_hangs_and_recovers(browser, visit, console):
    visit("/project", project="radar")
    (worker,) = [pid for pid in descendants(console.daemon.pid) if thread_count(pid) > 4]

    os.kill(worker, signal.SIGSTOP)
    try:
        wait_for(lambda: browser.texts(".stale"), "the notice", 25)
    finally:
        os.kill(worker, signal.SIGCONT)

    browser.update()
    browser.wait_for(".stale", [])


def test_on_a_narrow_screen_a_topics_name_has_a_whole_line(browser, visit):
    browser.reset(320)
    visit("/participant", project="radar", user="ben")

    lines = "return document.querySelector('[role=rowheader] bdi').getClientRects().length"
    assert browser.texts("[role=rowheader]") == [LONG_TOPIC]
    assert browser.driver.execute_script(lines) == 1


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
    assert browser.texts(".source") == ["Device not known", "s-1"]


def test_a_participants_quarantine_is_shown_without_its_values(browser, visit):
    visit("/participant", project="radar", user="ana")

    (entry,) = browser.texts(".list li")
    assert entry.startswith("2 records of topic_") and "value.time" in entry
    assert "private" not in browser.driver.page_source


def test_a_block_is_shown_with_its_reason(browser, visit):
    visit("/participant", project="radar", user="lea")

    assert browser.texts(".problem h2") == ["This participant has a block"]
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
        ("/problems", {"project": MARKUP}),
        ("/participant", {"project": "radar", "user": MARKUP}),
    ]:
        visit(path, **parameters)
        run = browser.driver.execute_script
        assert MARKUP in browser.texts("bdi") and browser.texts("main img, main script") == []
        assert run("return document.documentElement.scrollWidth") <= run(
            "return document.documentElement.clientWidth"
        )
        loaded = run("return performance.getEntriesByType('resource').map(each => each.name)")
        assert loaded and all(url.startswith(f"{console.url}/") for url in loaded)
        assert browser.driver.get_log("browser") == []


def downloaded(path):
    wait_for(path.exists, "the download")
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_export_has_the_reasons_and_keeps_a_formula_as_text(browser, visit, downloads):
    visit("/project", project="radar", show="all")

    browser.find("#export").click()

    assert [(row["user"], row["attention"]) for row in downloaded(downloads / "radar.csv")] == [
        ("zoe", "refused"),
        ("ana", "quarantined"),
        (MARKUP, "wrong_clock"),
        ("ben", "stopped"),
        (f"'{FORMULA}", ""),
        ("José", ""),
        ("lea", ""),
    ]


def test_an_export_follows_a_search_that_was_just_typed(browser, visit, downloads):
    visit("/project", project="radar", days=14)

    browser.driver.execute_script(
        "document.getElementById('search').value = 'jose';"
        "document.getElementById('export-days').click()"
    )

    rows = downloaded(downloads / "radar-search-days.csv")
    assert [(row["user"], row["records"]) for row in rows] == [("José", "0")] * 13 + [("José", "1")]
