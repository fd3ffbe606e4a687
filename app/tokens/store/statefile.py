"""A file that only we read: versioned, replaced in one step, and sealed if the job has a key."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from app.tokens.errors import BadConfiguration
from app.tokens.files import rename_durably, write_durably

T = TypeVar("T")

FORMAT_VERSION = 1
_SEALED = "scrypt-aes-256-gcm"
_CLEAR = "none"
_RESERVED_BYTES = 64 * 1024
# Files that begin in one process share a salt, so that later runs derive their key only once.
_NEW_FILE_SALT = os.urandom(16)


class Unreadable(Exception):
    """The file is damaged, or none of the job's keys opens it."""


class _Version(msgspec.Struct):
    version: int


class _Envelope(_Version):
    cipher: str
    salt: bytes
    nonce: bytes
    data: bytes


class StateFile(Generic[T]):
    """Every method but `load` needs the caller to hold the file's lock."""

    def __init__(self, path: Path, shape: type[T], keys: tuple[str, ...]) -> None:
        self.path = path
        self._next = path.with_suffix(".next")
        self._shape = shape
        self._keys = keys
        self._salt = _NEW_FILE_SALT
        # Whether what was loaded is in clear or under an older key, though there is a newer one.
        self.needs_resealing = False

    def recover(self) -> None:
        """Finish a save that was killed before its rename. It may hold the only live token."""
        try:
            content = self._next.read_bytes()
            self._envelope(content)
        except FileNotFoundError:
            return
        except Unreadable:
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
            raise Unreadable(f"{self.path} is damaged") from None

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

    def _envelope(self, content: bytes) -> _Envelope:
        try:
            version = msgspec.json.decode(content, type=_Version).version
            if version == FORMAT_VERSION:
                return msgspec.json.decode(content, type=_Envelope)
        except (msgspec.MsgspecError, ValueError):
            raise Unreadable(f"{self.path} is damaged") from None
        raise BadConfiguration(
            f"sluicegate.state.dir: {self.path} has format version {version}, "
            f"but this release reads only version {FORMAT_VERSION}"
        )

    def _open(self, envelope: _Envelope) -> bytes:
        if envelope.cipher == _CLEAR:
            self.needs_resealing = bool(self._keys)
            return envelope.data
        for age, key in enumerate(self._keys):
            cipher = _cipher(key, envelope.salt)
            try:
                data = cipher.decrypt(envelope.nonce, envelope.data, self._context())
            except InvalidTag:
                continue
            # Keeping the salt saves deriving a key again. Each save has a new nonce.
            self._salt = envelope.salt
            self.needs_resealing = age > 0
            return data
        raise Unreadable(f"no key at encrypt.key.loc opens {self.path}, or the file was altered")

    def _context(self) -> bytes:
        """Ties the content to its name, so that one file cannot stand in for another."""
        return f"{FORMAT_VERSION}/{self.path.parent.name}/{self.path.name}".encode()


@lru_cache(maxsize=32)
def _cipher(key: str, salt: bytes) -> AESGCM:
    return AESGCM(hashlib.scrypt(key.encode(), salt=salt, n=2**14, r=8, p=1, dklen=32))
