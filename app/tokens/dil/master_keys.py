"""A job's master keys: the current one, which encrypts, and older ones, which only decrypt."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from app.tokens.dil import jasypt
from app.tokens.dil.properties import Properties
from app.tokens.errors import blaming
from app.tokens.files import read_text

_MAX_KEY_FILE_CHARACTERS = 4096
MAX_DECRYPTED_VALUES = 64


@dataclass(frozen=True, slots=True)
class Keyring:
    keys: tuple[str, ...] = field(repr=False)
    strong: bool = False
    # Whatever was worth encrypting in the job must stay out of messages and the store.
    revealed: dict[str, str] = field(default_factory=dict, repr=False)

    def encrypt(self, plaintext: str) -> str:
        if not self.keys:
            raise ValueError("encrypting needs encrypt.key.loc")
        return jasypt.encrypt(plaintext, self.keys[0], strong=self.strong)

    def reveal(self, value: str) -> str:
        """Decrypt an `ENC(..)` value; return any other as it is."""
        if not jasypt.is_encrypted(value):
            if value.strip().upper().startswith("ENC("):
                raise ValueError("an encrypted value must be exactly ENC(..), with nothing around")
            return value
        if value not in self.revealed:
            if len(self.revealed) >= MAX_DECRYPTED_VALUES:
                raise ValueError(f"a job may hold at most {MAX_DECRYPTED_VALUES} ENC(..) values")
            self.revealed[value] = self._decrypt(value)
        return self.revealed[value]

    def _decrypt(self, value: str) -> str:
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


def load_keyring(properties: Properties) -> Keyring:
    properties.require_local("encrypt.key.fs.uri")
    strong = properties.flag("encrypt.use.strong.encryptor", False)
    count = properties.number("num.encrypt.keys", 1, 16) or 2
    location = properties.path("encrypt.key.loc")
    if location is None:
        return Keyring((), strong)
    with blaming("encrypt.key.loc"):
        keys = [read_key(location)]
        for age in range(1, count):
            older = Path(f"{location}.{age}")
            if not os.path.exists(older):
                break
            keys.append(read_key(older))
    return Keyring(tuple(keys), strong)


def read_key(path: Path) -> str:
    """The first line, untrimmed, as DIL reads it."""
    try:
        key = read_text(path, _MAX_KEY_FILE_CHARACTERS).partition("\n")[0]
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    if not key.strip():
        raise ValueError(f"the first line of {path} must be the key, but is blank")
    if not (key.isascii() and key.isprintable()):
        raise ValueError(f"the key in {path} must be printable ASCII, saved as UTF-8")
    return key
