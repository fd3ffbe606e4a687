"""Find the programs that integration tests need, and a place to keep downloads."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn
from unittest import SkipTest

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


def built_once(name: str, build: Callable[[Path], None]) -> Path:
    """Return a cached directory that `build` has filled. A half-filled one is never seen."""
    directory = cache_directory("built") / name
    if not directory.exists():
        with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
            draft = Path(scratch, name)
            draft.mkdir()
            build(draft)
            try:
                draft.rename(directory)
            except OSError:
                # A parallel test run may have finished the same work first.
                if not directory.exists():
                    raise
    return directory
