"""Find the programs that integration tests need, and a place to keep downloads."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn
from unittest import SkipTest

#: An environment variable. It names the running test if that is meant to need only Python.
UNMARKED_TEST = "UNMARKED_TEST"

_DEBIAN_PACKAGES = {
    "chromedriver": "chromium-driver",
    "java": "default-jdk-headless",
    "javac": "default-jdk-headless",
    "keytool": "default-jdk-headless",
    "mvn": "maven",
    "nginx": "nginx-light",
    "promtool": "prometheus",
    "setpriv": "util-linux",
    "unshare": "util-linux",
}


def require(program: str) -> str:
    """Return the program's path. Without it a test skips, except in CI, where it fails."""
    if test := os.environ.get(UNMARKED_TEST):
        raise RuntimeError(f"{test} needs {program}, so mark it with pytest.mark.external")
    # Debian puts nginx in /usr/sbin, which is not on an ordinary user's PATH.
    # .ci/run puts docker-compose, Prometheus and promtool in the cache.
    folders = [*os.get_exec_path(), "/usr/sbin", str(_cache_root() / "tools" / "bin")]
    search_path = os.pathsep.join(folders)
    found = shutil.which(program, path=search_path)
    if not found:
        package = _DEBIAN_PACKAGES.get(program, program)
        unavailable(f"{program} is not installed (Debian: {package})")
    return found


def unavailable(reason: str) -> NoReturn:
    """Skip the test, except in CI, where it fails."""
    if os.environ.get("CI"):
        raise RuntimeError(f"{reason}, and CI must not skip the tests that need it")
    # pytest honours unittest's exception, and callers outside pytest need not import it.
    raise SkipTest(reason)


def _cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sluicegate"


def cache_directory(name: str) -> Path:
    """Return a directory outside the checkout that outlives the test run."""
    directory = _cache_root() / name
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Wait until no other thread or process that uses this cache holds the named lock."""
    with (cache_directory("locks") / name).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def built_once(name: str, build: Callable[[Path], None]) -> Path:
    """Return a cached directory that `build` has filled. A half-filled one is never seen."""
    directory = cache_directory("built") / name
    with locked(name):
        if not directory.exists():
            with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
                draft = Path(scratch, name)
                draft.mkdir()
                build(draft)
                draft.rename(directory)
    return directory
