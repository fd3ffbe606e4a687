"""Binary values are checked against their schema and passed on without re-encoding."""

from contextlib import suppress

from app.codec.binary.compile import compile_checker
from app.codec.binary.walker import Walker
from app.codec.notes import Notes
from app.codec.schema.parse import Schema
from app.codec.schema.types import Type, fixed_size


class Checker:
    def __init__(self, schema: Schema) -> None:
        self._root = schema.root
        self._sizes: dict[Type, int | None] = {}
        self._size = fixed_size(schema.root, self._sizes)
        self._check_all = None
        with suppress(RecursionError):
            self._check_all = compile_checker(schema.root, owner=self)

    def doubtful(self, values: list[bytes]) -> list[int]:
        """The positions of the values that the compiled path leaves to `decoded_part`."""
        if self._size is not None and set(map(len, values)) <= {self._size}:
            return []
        return self._check_all(values) if self._check_all else list(range(len(values)))

    def decoded_part(self, value: bytes, path: str, notes: Notes) -> bytes:
        """The value without any bytes that trail it. Raises InvalidRecord."""
        notes.general += 1
        end = Walker(value, path, self._sizes).skip(self._root, 0)
        if end < len(value):
            notes.ignore(f"{path} (bytes after the last field)")
        return value[:end]
