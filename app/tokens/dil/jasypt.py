"""The `ENC(..)` values of jasypt's basic and strong text encryptors.

They are weak and unauthenticated, and serve only for values that DIL reads or has written.
"""

import base64
import hashlib
import os
import re
from functools import lru_cache

from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes
from cryptography.hazmat.primitives.padding import PKCS7

_BLOCK_BYTES = 8
_ROUNDS = 1000
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def is_encrypted(value: str) -> bool:
    return value.startswith("ENC(") and value.endswith(")")


def encrypt(plaintext: str, key: str, *, strong: bool, salt: bytes | None = None) -> str:
    if _CONTROL.search(plaintext):
        raise ValueError("text with a line break or other control character cannot be encrypted")
    salt = salt or os.urandom(_BLOCK_BYTES)
    padder = PKCS7(_BLOCK_BYTES * 8).padder()
    encryptor = _cipher(key, salt, strong).encryptor()
    padded = padder.update(plaintext.encode()) + padder.finalize()
    return f"ENC({base64.b64encode(salt + encryptor.update(padded)).decode()})"


# Deriving a key takes a thousand hashes, and thousands of jobs may share one template's values.
@lru_cache(maxsize=64)
def decrypt(value: str, key: str, *, strong: bool) -> str | None:
    """Return None if the key is wrong. Raises ValueError if no key could be right."""
    try:
        raw = base64.b64decode(value[4:-1], validate=True)
    except ValueError:
        raise ValueError("the text inside ENC(..) is not base64") from None
    if len(raw) < 2 * _BLOCK_BYTES or len(raw) % _BLOCK_BYTES:
        raise ValueError("the text inside ENC(..) is cut short")
    padded = _cipher(key, raw[:_BLOCK_BYTES], strong).decryptor().update(raw[_BLOCK_BYTES:])
    unpadder = PKCS7(_BLOCK_BYTES * 8).unpadder()
    try:
        plaintext = (unpadder.update(padded) + unpadder.finalize()).decode()
    except ValueError:
        return None
    # One wrong key in 256 passes the padding check, so the result must also look like text.
    return None if _CONTROL.search(plaintext) else plaintext


def _cipher(key: str, salt: bytes, strong: bool) -> Cipher[modes.CBC]:
    password = key.encode("ascii")
    if strong:
        first, second = salt[:4], salt[4:]
        if first == second:
            first = first[::-1]
        derived = _stretch(first, password) + _stretch(second, password)
        return Cipher(TripleDES(derived[:24]), modes.CBC(derived[24:]))
    derived = _stretch(password + salt, b"")
    # Triple DES with one key three times is single DES.
    return Cipher(TripleDES(derived[:8] * 3), modes.CBC(derived[8:]))


def _stretch(digest: bytes, suffix: bytes) -> bytes:
    md5 = hashlib.md5
    for _ in range(_ROUNDS):
        digest = md5(digest + suffix).digest()
    return digest
