"""A pytest plug-in that tells pytest-xdist which tests share a worker, and which start first.

A worker runs a whole file at a time, so that a module's fixtures are set up once.
"""

import pytest

#: The files of a group, given by the start of their paths, run in one worker and share its
#: servers. The groups start first and in this order, so that no long one is left for the end.
GROUPS = (
    ("tests/faults/test_faults.py", "tests/faults/test_topic_limits.py"),
    (
        "tests/real/",
        "tests/tokens/test_keycloak.py",
        "tests/console/test_login.py",
        "tests/console/test_portal_login.py",
        "tests/console/test_browser.py",
    ),
    (
        "tests/fleet/test_real_kafka.py",
        "tests/console/test_real_kafka.py",
        "tests/ops/test_real_kafka.py",
        "tests/deploy/test_upgrade.py",
        "tests/deploy/test_image.py",
    ),
    ("tests/quarantine/test_concurrency.py", "tests/quarantine/test_real_kafka.py"),
)


def _rank(test_id):
    """Return the number of the test's group. Tests without a group come after all groups."""
    return next((n for n, paths in enumerate(GROUPS) if test_id.startswith(paths)), len(GROUPS))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    # requirements.txt has pytest, but not pytest-xdist.
    from xdist.scheduler import LoadFileScheduling

    # `--dist loadgroup` groups tests too, but changes their ids to ones that pytest cannot select.
    class GroupScheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            rank = _rank(nodeid)
            return f"group {rank}" if rank < len(GROUPS) else super()._split_scope(nodeid)

    # Otherwise the files with the most tests would start first.
    config.option.loadscopereorder = False
    return GroupScheduling(config, log)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: _rank(item.nodeid))
