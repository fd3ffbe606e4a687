"""File operations that keep secrets private and survive a crash."""

import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from app.tokens.errors import TryLater

_LOCK_POLL_S = 0.05


@dataclass(frozen=True, slots=True)
class Access:
    mode: int
    group_id: int | None = None

    def holds_for(self, path: Path) -> bool:
        status = path.stat()
        return stat.S_IMODE(status.st_mode) == self.mode and self.group_id in (None, status.st_gid)

    def apply(self, target: Path | int) -> None:
        # The group comes first, so that a wider mode never applies to the wrong one.
        status = os.stat(target)
        if self.group_id is not None and self.group_id != status.st_gid:
            os.chown(target, -1, self.group_id)
        if stat.S_IMODE(status.st_mode) != self.mode:
            os.chmod(target, self.mode)


PRIVATE_FILE = Access(0o600)
PRIVATE_DIRECTORY = Access(0o700)


def read_text(path: Path, limit: int) -> str:
    """Read a file that a person wrote. Raises ValueError, which quotes none of it."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("is not a regular file")
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise ValueError("is not UTF-8 text; save it as UTF-8") from None
    if len(text) > limit:
        raise ValueError(f"is longer than {limit} characters")
    return text


def make_directories(path: Path, access: Access) -> None:
    """Create what is missing of `path`. Directories that exist keep their access."""
    for directory in reversed([path, *path.parents]):
        if directory.is_dir():
            continue
        try:
            directory.mkdir(PRIVATE_DIRECTORY.mode)
        except FileExistsError:
            if not directory.is_dir():
                raise
            continue
        try:
            access.apply(directory)
        except OSError:
            # Left in place, it would never be given its group.
            directory.rmdir()
            raise
        sync_directory(directory.parent)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _open_private(path: Path) -> Iterator[BinaryIO]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, PRIVATE_FILE.mode)
    with open(descriptor, "r+b") as file:
        PRIVATE_FILE.apply(descriptor)
        yield file


def write_durably(path: Path, content: bytes, access: Access = PRIVATE_FILE) -> None:
    """Write over the file's present blocks, so that space reserved in it is used."""
    with _open_private(path) as file:
        file.write(content)
        file.flush()
        file.truncate()
        access.apply(file.fileno())
        os.fsync(file.fileno())


def rename_durably(source: Path, target: Path) -> None:
    os.replace(source, target)
    sync_directory(target.parent)


@contextmanager
def locked(path: Path, timeout_s: float) -> Iterator[None]:
    """Exclude other threads and processes. The kernel frees the lock of one that is killed."""
    deadline = time.monotonic() + timeout_s
    with _open_private(path) as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise TryLater(f"another run has held {path} for {timeout_s:g} s") from None
                time.sleep(_LOCK_POLL_S)
        try:
            yield
        finally:
            # Closing is not enough if the application has forked meanwhile.
            fcntl.flock(file, fcntl.LOCK_UN)
