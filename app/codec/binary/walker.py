"""The general path for binary values: finds where one ends, or names the field at fault."""

from app.codec.binary.wire import read_block, read_datum, read_sized, read_varint
from app.codec.errors import InvalidRecord, path_step
from app.codec.limits import MAX_DEPTH, MAX_ITEMS, too_deep, too_many_items
from app.codec.schema.types import (
    Array,
    Enum,
    Fixed,
    Map,
    Record,
    Type,
    Union,
    describe,
    fixed_size,
)


class Walker:
    """Walks one key or value."""

    def __init__(self, data: bytes, root: str, sizes: dict[Type, int | None]) -> None:
        """`sizes` caches the results of `fixed_size` for the schema."""
        self._data = data
        self._path = [root]
        self._sizes = sizes
        self._items = 0

    def skip(self, type_: Type, at: int) -> int:
        """Validate the value at `at`, and return the position after it. Raises InvalidRecord."""
        try:
            return self._skip(type_, at)
        except IndexError:
            ending = ", but the data ends"
        except ValueError:
            ending = ""
        raise InvalidRecord.at("".join(self._path), describe(type_) + ending)

    def _skip(self, type_: Type, at: int) -> int:
        data = self._data
        size = fixed_size(type_, self._sizes)
        if size is not None and at + size <= len(data):
            return at + size
        if isinstance(type_, Record | Array | Map):
            if len(self._path) > MAX_DEPTH:
                raise too_deep(self._path[0])
            self._path.append("")
            at = self._record(type_, at) if isinstance(type_, Record) else self._blocks(type_, at)
            self._path.pop()
            return at
        if size is not None:
            raise IndexError
        if isinstance(type_, Union | Enum):
            index, at = read_varint(data, at, 32)
            if not 0 <= index < len(type_.branches if isinstance(type_, Union) else type_.symbols):
                raise ValueError
            return self.skip(type_.branches[index], at) if isinstance(type_, Union) else at
        datum: object
        if isinstance(type_, Fixed):
            if len(datum := data[at : at + type_.size]) < type_.size:
                raise IndexError
            at += type_.size
        elif type_.name == "boolean":
            if data[at] > 1:
                raise ValueError
            return at + 1
        else:
            datum, at = read_datum(type_.name, data, at)
        if type_.constraint and not type_.constraint.allows(datum):
            raise InvalidRecord.at("".join(self._path), type_.constraint.expected)
        return at

    def _record(self, record: Record, at: int) -> int:
        for name, field in record.fields.items():
            self._path[-1] = path_step(name)
            at = self.skip(field.type, at)
        return at

    def _blocks(self, type_: Array | Map, at: int) -> int:
        item_size = fixed_size(type_.items, self._sizes) if isinstance(type_, Array) else None
        seen = 0
        keys: set[str] = set()
        while True:
            self._path[-1] = ""
            count, at, end = read_block(self._data, at)
            if not count:
                return at
            self._items += count
            if self._items > MAX_ITEMS:
                raise too_many_items(self._path[0])
            if item_size is not None:
                at += count * item_size
            else:
                for index in range(seen, seen + count):
                    self._path[-1] = f"[{index}]"
                    if isinstance(type_, Map):
                        key, at = read_sized(self._data, at)
                        if (text := key.decode()) in keys:
                            # Readers of the stored value would keep only the last of the two.
                            path = "".join(self._path[:-1])
                            raise InvalidRecord.at(path, "a map in which no key is repeated")
                        keys.add(text)
                    at = self.skip(type_.items, at)
            seen += count
            if end is not None and end != at:
                raise ValueError
