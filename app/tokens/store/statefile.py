"""A file that only we read: versioned, replaced in one step, and sealed if the job has a key."""

import hashlib
import os
import shutil
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from app.tokens.errors import BadConfiguration
from app.tokens.files import rename_durably, replace_file, sync_directory, write_durably

T = TypeVar("T")

FORMAT_VERSION = 1
_SEALED = "scrypt-aes-256-gcm"
_CLEAR = "none"
_RESERVED_BYTES = 64 * 1024
_SALT_BYTES = 16
# A salt defends a guessable key against tables computed in advance. A key of this length, as
# `token-keygen` makes it, needs no such defence, so all its files can share one derived key.
_UNGUESSABLE_CHARACTERS = 40
_FIXED_SALT = b"sluicegate state"
_deriving = threading.Lock()


class UnreadableState(Exception):
    """The file is damaged, or none of the job's keys opens it."""


@dataclass(frozen=True, slots=True)
class StateKeys:
    """The keys that open state files, and the salt with which the first of them seals."""

    keys: tuple[str, ...] = field(repr=False)
    salt: bytes


def state_keys(directory: Path, keys: tuple[str, ...], *, create: bool) -> StateKeys:
    """Give all files of a state directory one salt, so that a run derives its key only once.

    Each file also records its own salt, so losing the directory's only costs time.
    """
    if not keys or len(keys[0]) >= _UNGUESSABLE_CHARACTERS:
        return StateKeys(keys, _FIXED_SALT)
    path = directory / "salt"
    with suppress(FileNotFoundError):
        if len(salt := path.read_bytes()) == _SALT_BYTES:
            return StateKeys(keys, salt)
    salt = os.urandom(_SALT_BYTES)
    if create:
        replace_file(path, salt)
    return StateKeys(keys, salt)


class _Version(msgspec.Struct):
    version: int


class _Envelope(_Version):
    cipher: str
    salt: bytes
    nonce: bytes
    data: bytes


class StateFile(Generic[T]):
    """Every method but `load` needs the caller to hold the file's lock."""

    def __init__(self, path: Path, shape: type[T], keys: StateKeys) -> None:
        self.path = path
        self.lock_path = path.with_suffix(".lock")
        self._next = path.with_suffix(".next")
        self._shape = shape
        self._keys = keys.keys
        self._salt = keys.salt
        # This is true if what was loaded is in clear, or has another key or salt than a new file.
        self.needs_resealing = False
        self.is_in_clear = False

    def recover(self) -> None:
        """Finish a save that was killed before its rename. It may hold the only live token."""
        try:
            content = self._next.read_bytes()
            self._envelope(content)
        except FileNotFoundError:
            return
        except UnreadableState:
            self._next.unlink()
            return
        write_durably(self._next, content.rstrip())
        rename_durably(self._next, self.path)

    def load(self) -> T | None:
        try:
            envelope = self._envelope(self.path.read_bytes())
        except FileNotFoundError:
            return None
        try:
            return msgspec.json.decode(self._open(envelope), type=self._shape)
        except (msgspec.MsgspecError, ValueError):
            raise UnreadableState(f"{self.path} is damaged") from None

    def salt_on_disk(self) -> bytes:
        return self._envelope(self.path.read_bytes()).salt

    def reserve(self) -> None:
        """Take the next save's disk space and key now, while failing costs nothing."""
        write_durably(self._next, b" " * _RESERVED_BYTES)
        if self._keys:
            _cipher(self._keys[0], self._salt)

    def save(self, value: T) -> None:
        data = msgspec.json.encode(value)
        if self._keys:
            nonce = os.urandom(12)
            sealed = _cipher(self._keys[0], self._salt).encrypt(nonce, data, self._context())
            envelope = _Envelope(FORMAT_VERSION, _SEALED, self._salt, nonce, sealed)
        else:
            envelope = _Envelope(FORMAT_VERSION, _CLEAR, b"", b"", data)
        write_durably(self._next, msgspec.json.encode(envelope))
        rename_durably(self._next, self.path)
        self.needs_resealing = False

    def set_aside(self) -> Path:
        """Make room for a new file, but keep the unreadable one in case its key turns up."""
        digest = hashlib.sha256(self.path.read_bytes()).hexdigest()[:8]
        kept = self.path.with_suffix(f".unreadable-{digest}")
        rename_durably(self.path, kept)
        return kept

    def erase(self) -> None:
        """Delete the file with everything else that bears its name, except for the lock."""
        for path in self.path.parent.glob(f"{self.path.stem}.*"):
            if path.is_dir():
                shutil.rmtree(path)
            elif path.suffix != ".lock":
                path.unlink()
        sync_directory(self.path.parent)

    def _envelope(self, content: bytes) -> _Envelope:
        try:
            version = msgspec.json.decode(content, type=_Version).version
            if version == FORMAT_VERSION:
                return msgspec.json.decode(content, type=_Envelope)
        except (msgspec.MsgspecError, ValueError):
            raise UnreadableState(f"{self.path} is damaged") from None
        raise BadConfiguration(
            f"sluicegate.state.dir: {self.path} has format version {version}, "
            f"but this release reads only version {FORMAT_VERSION}"
        )

    def _open(self, envelope: _Envelope) -> bytes:
        if envelope.cipher == _CLEAR:
            self.needs_resealing, self.is_in_clear = bool(self._keys), True
            return envelope.data
        for age, key in enumerate(self._keys):
            cipher = _cipher(key, envelope.salt)
            try:
                data = cipher.decrypt(envelope.nonce, envelope.data, self._context())
            except InvalidTag:
                continue
            self.needs_resealing = age > 0 or envelope.salt != self._salt
            return data
        raise UnreadableState(
            f"no key at encrypt.key.loc opens {self.path}, or the file was altered"
        )

    def _context(self) -> bytes:
        """Tie the content to its name, so that one file cannot stand in for another."""
        return f"{FORMAT_VERSION}/{self.path.parent.name}/{self.path.name}".encode()


def _cipher(key: str, salt: bytes) -> AESGCM:
    # Each derivation takes 16 MiB, and threads that start together all want the same one.
    with _deriving:
        return _derive(key, salt)


@lru_cache(maxsize=32)
def _derive(key: str, salt: bytes) -> AESGCM:
    return AESGCM(hashlib.scrypt(key.encode(), salt=salt, n=2**14, r=8, p=1, dklen=32))
