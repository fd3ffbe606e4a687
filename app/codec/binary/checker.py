"""Binary values are checked against their schema and passed on without re-encoding."""

from contextlib import suppress

from app.codec.binary.compile import compile_checker
from app.codec.binary.walker import Walker
from app.codec.binary.wire import frame, without_length
from app.codec.errors import InvalidRecord
from app.codec.schema.parse import Schema
from app.codec.schema.types import BYTES, Type, fixed_size
from app.codec.stats import ConversionStats, ReadOptions


class Checker:
    def __init__(self, schema: Schema) -> None:
        self._root = schema.root
        self._sizes: dict[Type, int | None] = {}
        self._size = fixed_size(schema.root, self._sizes)
        self._check_all = None
        with suppress(RecursionError):
            self._check_all = compile_checker(schema.root, owner=self)

    def doubtful(self, values: list[bytes]) -> list[int]:
        """Return the indexes of the values that may be invalid. Each must go through `check`."""
        if self._size is not None and set(map(len, values)) <= {self._size}:
            return []
        return self._check_all(values) if self._check_all else list(range(len(values)))

    def check(self, value: bytes, path: str, options: ReadOptions) -> tuple[bytes, ConversionStats]:
        """Validate a value, and return its bytes without a frame. Raises InvalidRecord."""
        end = Walker(value, path, self._sizes).skip(self._root, 0)
        stats = ConversionStats(general=1)
        if end < len(value):
            if not options.drop_unknown:
                raise InvalidRecord.at(path, "no more bytes after the end of the value")
            paths = (f"{path} (bytes after the last field)",)
            stats = ConversionStats(ignored=1, general=1, ignored_paths=paths)
        return without_length(value[:end]) if self._root == BYTES else value[:end], stats

    def framed(self, values: list[bytes], schema_id: int) -> list[bytes]:
        """Prefix each valid value with Confluent's frame, as it is stored in Kafka."""
        prefix = frame(schema_id)
        if self._root == BYTES:
            return [prefix + without_length(value) for value in values]
        return [prefix + value for value in values]
