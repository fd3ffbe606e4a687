import pytest

from tests.faults.rig import running_rig


@pytest.fixture(scope="package")
def rig(tmp_path_factory):
    with running_rig(tmp_path_factory.mktemp("rig")) as rig:
        yield rig
