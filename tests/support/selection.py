"""A pytest plug-in that runs the tests which need more than Python only with `--all`.

Those tests have the mark `external`. A test that lacks the mark fails when it asks
`tools.require` for a program, so the mark cannot be forgotten.
"""

import os

import pytest

from tests.support.tools import UNMARKED_TEST

#: A test that uses one of these fixtures, directly or through another fixture, gets the mark.
EXTERNAL_FIXTURES = {"apache_kafka", "keycloak", "shared_browser", "rig"}


def pytest_addoption(parser):
    parser.addoption(
        "--all",
        action="store_true",
        help="also run the tests that need Java, nginx, a browser or another program",
    )


def pytest_report_header(config):
    return None if config.getoption("all") else "external tests: deselected (--all runs them)"


# This runs first, so that `-m external` sees the marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if EXTERNAL_FIXTURES.intersection(item.fixturenames):
            item.add_marker("external")
    if not config.getoption("all"):
        config.hook.pytest_deselected(items=[item for item in items if _is_external(item)])
        items[:] = [item for item in items if not _is_external(item)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    # The variable also reaches the processes that the test starts.
    os.environ[UNMARKED_TEST] = "" if _is_external(item) else item.nodeid.partition("[")[0]
    return (yield)


def _is_external(item):
    return item.get_closest_marker("external") is not None
