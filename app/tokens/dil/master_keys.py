"""A job's master keys: the current one, which encrypts, and older ones, which only decrypt."""

import os
import re
import secrets
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from app.tokens.dil import jasypt
from app.tokens.dil.properties import Properties
from app.tokens.errors import BadConfiguration, as_config_error
from app.tokens.files import read_text

_MAX_KEY_FILE_CHARACTERS = 4096
MAX_DECRYPTED_VALUES = 64
_MIN_KEY_CHARACTERS = 16
_COMMENT = re.compile(r"(#|//|;|!)+(\s|$|.*\n\s*\S)")


@dataclass(frozen=True, slots=True)
class KeyFile:
    path: Path
    key: str = field(repr=False)
    # Why anyone could guess the key, such as "is a PEM header". It is empty for a real key.
    flaw: str
    has_bom: bool

    def is_readable_by_all(self) -> bool:
        return bool(self.path.stat().st_mode & stat.S_IROTH)

    @property
    def flaw_message(self) -> str:
        return f"the first line of {self.path} is the key, but it {self.flaw} that anyone can guess"

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.flaw:
            found.append(f"{self.flaw_message}; run token-rekey")
        elif len(self.key) < _MIN_KEY_CHARACTERS:
            found.append(f"the key in {self.path} is short enough to guess; run token-rekey")
        if self.has_bom:
            found.append(
                f"{self.path} starts with a byte order mark, so DIL cannot use it; "
                "save it without one"
            )
        return found


@dataclass(frozen=True, slots=True)
class MasterKeys:
    keys: tuple[str, ...] = field(repr=False)
    strong: bool = False
    # This is the file of the current key, and `max_keys` is how many files DIL would read.
    file: KeyFile | None = None
    max_keys: int = 2
    # Whatever was worth encrypting in the job must stay out of messages and the store.
    decrypted: dict[str, str] = field(default_factory=dict, repr=False)

    def has_changed_on_disk(self) -> bool:
        with as_config_error("encrypt.key.loc"):
            return self.file is not None and read_key_file(self.file.path).key != self.keys[0]

    def refuse_guessable(self) -> None:
        """Call this before anything new is encrypted that an earlier key could not open."""
        if self.file and self.file.flaw:
            raise BadConfiguration(
                f"encrypt.key.loc: {self.file.flaw_message}; "
                "make a key with token-keygen, or with token-rekey if this one is in use"
            )

    def encrypted_anew(self, value: str) -> str:
        """Move an `ENC(..)` value from an older key to the current one. Return others as given."""
        if not jasypt.is_encrypted(value):
            return value
        with suppress(ValueError):
            if jasypt.decrypt(value, self.keys[0], strong=self.strong) is None:
                return self.encrypt(self._try_keys(value))
        return value

    def decrypt_stored(self, value: str) -> str:
        """Decrypt a value of a published record, without counting it among the job's secrets."""
        return self._try_keys(value) if jasypt.is_encrypted(value) else value

    def encrypt(self, plaintext: str) -> str:
        if not self.keys:
            raise ValueError("encrypting needs encrypt.key.loc")
        return jasypt.encrypt(plaintext, self.keys[0], strong=self.strong)

    def decrypt(self, value: str) -> str:
        """Decrypt an `ENC(..)` value; return any other as it is."""
        if not jasypt.is_encrypted(value):
            if value.strip().upper().startswith("ENC("):
                raise ValueError("an encrypted value must be exactly ENC(..), with nothing around")
            return value
        if value not in self.decrypted:
            if len(self.decrypted) >= MAX_DECRYPTED_VALUES:
                raise ValueError(f"a job may hold at most {MAX_DECRYPTED_VALUES} ENC(..) values")
            self.decrypted[value] = self._try_keys(value)
        return self.decrypted[value]

    def _try_keys(self, value: str) -> str:
        if not self.keys:
            raise ValueError("an ENC(..) value needs encrypt.key.loc")
        for key in self.keys:
            plaintext = jasypt.decrypt(value, key, strong=self.strong)
            if plaintext is not None:
                return plaintext
        if any(key != key.strip() for key in self.keys):
            hint = "the key begins or ends with a space, which counts as part of it"
        else:
            hint = "check the key and encrypt.use.strong.encryptor"
        raise ValueError(f"no key at encrypt.key.loc decrypts an ENC(..) value; {hint}")


def load_master_keys(properties: Properties) -> MasterKeys:
    properties.require_local("encrypt.key.fs.uri")
    strong = properties.flag("encrypt.use.strong.encryptor", False)
    count = properties.number("num.encrypt.keys", 1, 16) or 2
    location = properties.path("encrypt.key.loc")
    if location is None:
        return MasterKeys((), strong)
    with as_config_error("encrypt.key.loc"):
        master_keys = read_master_keys(location, strong, count)
    assert master_keys.file
    properties.warnings += (f"encrypt.key.loc: {text}" for text in master_keys.file.warnings)
    return master_keys


def read_master_keys(location: Path, strong: bool, max_keys: int = 2) -> MasterKeys:
    current = read_key_file(location)
    keys = [current.key]
    for age in range(1, max_keys):
        older = older_key_path(location, age)
        if not os.path.exists(older):
            break
        keys.append(read_key_file(older).key)
    return MasterKeys(tuple(keys), strong, current, max_keys)


def older_key_path(location: Path, age: int = 1) -> Path:
    return Path(f"{location}.{age}")


def new_key_file_content() -> bytes:
    return f"{secrets.token_urlsafe(32)}\n".encode()


def read_key_file(path: Path) -> KeyFile:
    """The key is the first line, untrimmed, as DIL reads it."""
    try:
        text = read_text(path, _MAX_KEY_FILE_CHARACTERS, encoding="utf-8")
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    content = text.removeprefix("\ufeff")
    key = content.partition("\n")[0]
    if not key.strip():
        raise ValueError(f"the first line of {path} must be the key, but is blank")
    if not (key.isascii() and key.isprintable()):
        raise ValueError(f"the key in {path} must be printable ASCII, saved as UTF-8")
    return KeyFile(path, key, _flaw(content.lstrip()), has_bom=content != text)


def _flaw(content: str) -> str:
    if re.match("-+ ?BEGIN ", content):
        return "is a PEM header"
    if _COMMENT.match(content):
        return "is a comment"
    if re.match(r"([{\[]|---|\[[\w. ]+\]|<\?xml.*) *\n", content):
        return "is the opening of a document"
    return ""
