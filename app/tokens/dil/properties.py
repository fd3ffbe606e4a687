"""Typed access to a job's properties. `${..}` is expanded only in those that are used."""

import difflib
import os
import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import msgspec

from app.tokens.dil.syntax import Entry
from app.tokens.documents import parse_json
from app.tokens.errors import BadConfiguration, as_config_error

T = TypeVar("T")

MAX_EXPANDED_CHARACTERS = 1024 * 1024
MAX_REFERENCE_DEPTH = 32

_REFERENCE = re.compile(r"(\$?)\$\{([^${}]*+)\}")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_MAY_HOLD_CREDENTIALS = {
    "source.conn.username",
    "source.conn.password",
    "ms.authentication",
    "ms.http.request.headers",
    "ms.parameters",
}
# A misspelling of one of these would leave a token in clear or weakly encrypted.
_PROTECTIVE = ("ms.encryption.fields", "encrypt.key.loc", "encrypt.use.strong.encryptor")
_FLAGS = {"true": True, "false": False}


class Properties:
    def __init__(
        self, entries: Mapping[str, Entry], directory: Path, files: tuple[str, ...] = ()
    ) -> None:
        # These are the job file, its includes and its defaults.
        self.files = files
        self._entries = entries
        self._directory = directory
        self._lookalikes = {_looks_like(key): key for key in entries}
        self._expanded: dict[str, str] = {}
        self._budget = MAX_EXPANDED_CHARACTERS
        self.used: dict[str, str] = {}
        self.warnings: list[str] = []

    def text(self, key: str, default: str = "") -> str:
        """A blank value means unset."""
        if _looks_like(key) not in self._lookalikes:
            self.used[key] = ""
            return default
        with as_config_error(key):
            if key in self._entries:
                value = self._expand(key, ())
                self._compare_with_dil(key)
            else:
                # If we ignored `ms.Encryption.fields` as unknown, a token would stay in clear.
                lookalike = self._lookalikes[_looks_like(key)]
                place = self._entries[lookalike].place
                raise ValueError(f"is spelt {lookalike!a} on {place}; keys must match exactly")
        self.used[key] = value
        return value if value.strip() else default

    def required(self, key: str) -> str:
        if value := self.text(key):
            return value
        raise BadConfiguration(f"{key}: is required")

    def choice(self, key: str, choices: Collection[str], default: str = "") -> str:
        value = (self.text(key, default) or self.required(key)).lower()
        for choice in choices:
            if choice.lower() == value:
                return choice
        raise BadConfiguration(f"{key}: must be {' or '.join(choices)}")

    def flag(self, key: str, default: bool) -> bool:
        return _FLAGS[self.choice(key, _FLAGS, str(default))]

    def number(self, key: str, minimum: int, maximum: int) -> int | None:
        value = self.text(key)
        if not value:
            return None
        if re.fullmatch("[0-9]{1,12}", value) and minimum <= int(value) <= maximum:
            return int(value)
        raise BadConfiguration(f"{key}: must be a whole number from {minimum} to {maximum}")

    def json(self, key: str, shape: type[T], default: str) -> T:
        text = self.text(key, default)
        with as_config_error(key):
            try:
                return msgspec.convert(parse_json(text), shape, strict=False)
            except msgspec.ValidationError as error:
                raise ValueError(error) from None

    def path(self, key: str) -> Path | None:
        value = self.text(key)
        return self.local_path(key, value) if value else None

    def local_path(self, key: str, value: str) -> Path:
        """Relative to the job file, so that cron and a shell reach the same store."""
        value = re.sub("^file:(//)?(?=/)", "", value)
        if re.match(r"[A-Za-z][A-Za-z0-9+.-]*:/", value):
            raise BadConfiguration(f"{key}: only the local file system is supported")
        if not value.isprintable() or value.startswith(('"', "'")):
            raise BadConfiguration(f"{key}: a path takes no quotes or control characters")
        return self._directory / os.path.expanduser(value)

    def require_local(self, key: str) -> None:
        if not self.text(key, "file:").startswith("file:"):
            raise BadConfiguration(f"{key}: only the local file system (file:///) is supported")

    def check_unknown_keys(self) -> None:
        """Look for misspellings. Call this after every property has been read.

        Other unknown keys are ignored, because DIL has hundreds that a token job does not need.
        """
        known = tuple(self.used)
        for key, entry in self._entries.items():
            if key in self.used or key in self._expanded:
                continue
            likely = _likely_meaning(key, known)
            if key.startswith("sluicegate."):
                hint = f"; did you mean {likely}?" if likely else ""
                raise BadConfiguration(f"{key}: is not a property of Sluicegate{hint}")
            if likely is None:
                continue
            problem = f"{key}: on {entry.place} is unknown; did you mean {likely}?"
            if likely in _PROTECTIVE:
                raise BadConfiguration(problem)
            if likely not in self._entries:
                self.warnings.append(problem)

    def _expand(self, key: str, path: tuple[str, ...]) -> str:
        if key in path:
            raise ValueError(f"${{{key}}} refers to itself")
        if len(path) > MAX_REFERENCE_DEPTH:
            raise ValueError(f"${{..}} is nested deeper than {MAX_REFERENCE_DEPTH} levels")
        if key not in self._expanded:
            self._check_for_comment(key, used_by=(*path, key)[0])
            self._expanded[key] = _REFERENCE.sub(
                lambda match: self._replacement(match, (*path, key)), self._entries[key].value
            )
        return self._expanded[key]

    def _check_for_comment(self, key: str, used_by: str) -> None:
        """A `#` after a value is part of it. Only in a credential is that likely to be meant."""
        entry = self._entries[key]
        if "#" not in entry.value or not re.search(r"\s#", _JSON_STRING.sub("", entry.value)):
            return
        problem = f"the # on {entry.place} starts no comment; give a comment its own line"
        if used_by not in _MAY_HOLD_CREDENTIALS:
            raise ValueError(problem)
        self.warnings.append(f"{used_by}: {problem}")

    def _replacement(self, match: re.Match[str], path: tuple[str, ...]) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        if re.fullmatch(r"env:[\w.-]+", name):
            # An empty variable would turn `${env:HOME}/store` into `/store`.
            value = os.environ.get(name[4:], "")
            if not value:
                raise ValueError(f"the environment variable {name[4:]} is unset or empty")
            value.encode()  # Refuses bytes that are not UTF-8.
        elif name.startswith("sys:"):
            raise ValueError("${sys:..} is not supported; use ${env:..}")
        elif name in self._entries:
            value = self._expand(name, path)
        else:
            # After a `${` that was never meant as a reference, the "name" is part of a secret.
            is_name = re.fullmatch(r"[\w.-]+", name) and not re.search("password|secret", path[-1])
            shown = name if is_name else ".."
            raise ValueError(f"${{{shown}}} names no property; write $${{ for a literal ${{")
        self._budget -= len(value)
        if self._budget < 0:
            raise ValueError(f"${{..}} expands to more than {MAX_EXPANDED_CHARACTERS} characters")
        return value

    def _compare_with_dil(self, key: str) -> None:
        ours, theirs = self._entries[key].value, self._entries[key].value_in_dil
        if ours.startswith(("[", "{")):
            differs = _JSON_STRING.findall(ours) != _JSON_STRING.findall(theirs)
        else:
            differs = ours != theirs
        if differs and key not in self.used:
            self.warnings.append(
                f"{key}: used as written, but DIL would drop spaces around its commas "
                "or halve its backslashes"
            )


@lru_cache(maxsize=1024)
def _likely_meaning(key: str, known: tuple[str, ...]) -> str | None:
    # The pieces of a value whose continuation broke become keys, and may be secret.
    if not re.fullmatch(r"[A-Za-z._-]{8,60}", key):
        return None
    matches = difflib.get_close_matches(key, _PROTECTIVE, 1, 0.8)
    return next(iter(matches or difflib.get_close_matches(key, known, 1, 0.92)), None)


@lru_cache(maxsize=1024)
def _looks_like(key: str) -> str:
    return re.sub("[^!-~]", "", key).lower()
