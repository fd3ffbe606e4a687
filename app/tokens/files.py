"""File operations that keep secrets private and survive a crash."""

import ast
import fcntl
import os
import stat
import tempfile
import threading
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

    def admit_group(self, directory: Path) -> None:
        """Give the group its rights to a directory that so far only we and our own group can use.

        Other users gain nothing, since the directory may hold more than this job's store.
        """
        status, rights = directory.stat(), self.mode & stat.S_IRWXG
        is_shared = status.st_mode & stat.S_IRWXG and status.st_gid != os.getegid()
        is_open = status.st_mode & stat.S_IXOTH
        if rights and status.st_uid == os.geteuid() and not (is_shared or is_open):
            Access(stat.S_IMODE(status.st_mode) | rights, self.group_id).apply(directory)


PRIVATE_FILE = Access(0o600)
PRIVATE_DIRECTORY = Access(0o700)


def read_text(path: Path, limit: int, encoding: str = "utf-8-sig") -> str:
    """Read a file that a person wrote. Raises ValueError, which quotes none of it."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("is not a regular file")
        with path.open(encoding=encoding) as file:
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
    if path.is_dir():
        return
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
            # If the directory stayed, a later run would never give it its group.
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
def _draft(path: Path, content: bytes, like: Path | None) -> Iterator[Path]:
    """Write a hidden file beside `path`. It is private, or has the owner and mode of `like`."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    os.close(descriptor)
    draft = Path(name)
    try:
        write_durably(draft, content)
        if like:
            model = like.stat()
            os.chown(draft, model.st_uid, model.st_gid)
            draft.chmod(stat.S_IMODE(model.st_mode))
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def create_file(path: Path, content: bytes, *, like: Path | None = None) -> None:
    """Create a file whole or not at all. Raises FileExistsError rather than replace one."""
    with _draft(path, content, like) as draft:
        os.link(draft, path)
    sync_directory(path.parent)


def replace_file(path: Path, content: bytes) -> None:
    """Replace a file's content in one step, keeping its owner, its mode and any link to it."""
    target = Path(os.path.realpath(path))
    with _draft(target, content, target if target.exists() else None) as draft:
        rename_durably(draft, target)


def encode_path(path: Path | str) -> str:
    """Write a path as ASCII text for the state. File names need not be valid UTF-8."""
    return ascii(os.fspath(path))


def decode_path(text: str) -> Path:
    return Path(ast.literal_eval(text))


class LockBusy(TryLater):
    """Another run holds the lock."""


@contextmanager
def locked(path: Path, timeout_s: float, stop: threading.Event | None = None) -> Iterator[None]:
    """Exclude other threads and processes. The kernel frees the lock of one that is killed.

    The holder may delete the lock file as its last step.
    """
    deadline = time.monotonic() + timeout_s
    while True:
        with _open_private(path) as file:
            while not _try_lock(file):
                if time.monotonic() >= deadline or (stop and stop.is_set()):
                    raise LockBusy(f"another run has held {path} for up to {timeout_s:g} s")
                time.sleep(_LOCK_POLL_S)
            try:
                # A lock on a file that the last holder deleted would exclude nobody.
                if _is_at(file, path):
                    yield
                    return
            finally:
                # Closing is not enough if the application has forked meanwhile.
                fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def locked_directory(path: Path) -> Iterator[None]:
    """Exclude others who lock this directory, without leaving a lock file in it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not _try_lock(descriptor):
            raise LockBusy(f"another run is changing a key in {path}")
        yield
    finally:
        os.close(descriptor)


def _is_at(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _try_lock(file: BinaryIO | int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
