"""Turns a schema into Python that checks binary values without building them.

Generated code moves the position `p` through the bytes `b`. It may skip past their end, since
the position only grows and the caller compares the last one with the length.
"""

from collections.abc import Callable

from app.codec.binary.wire import read_datum, read_sized, read_varint
from app.codec.generated import Source, indented
from app.codec.limits import MAX_DEPTH, MAX_ITEMS
from app.codec.schema.types import Array, Enum, Fixed, Map, Record, Type, Union, fixed_size

_GIVE_UP = "    raise ValueError"
_MAP_KEY = [
    "key, p = read_sized(b, p)",
    "if key in keys:",
    _GIVE_UP,
    "keys.add(key)",
    "key.decode()",
]


def compile_checker(type_: Type, owner: object) -> Callable[[list[bytes]], list[int]]:
    """Return a function that lists the positions of the values that it cannot prove valid."""
    generator = _Generator(type_.name)
    attempt = [
        "p = 0",
        *generator.inline(type_),
        # Compiled code accepts only items of at least one byte, so limiting the length also limits
        # the number of items.
        f"if p == len(b) <= {MAX_ITEMS}:",
        "    continue",
    ]
    each = ["try:", *indented(attempt), "except (IndexError, ValueError):", "    pass"]
    body = ["depth = 1", "doubtful = []", "for index, b in enumerate(values):"]
    body += [*indented([*each, "doubtful.append(index)"]), "return doubtful"]
    generator.source.define("check_all(values)", body)
    check_all: Callable[[list[bytes]], list[int]] = generator.source.load(owner)["check_all"]
    return check_all


class _Generator:
    def __init__(self, name: str) -> None:
        self.source = Source(
            f"checker {name}", read_datum=read_datum, read_sized=read_sized, read_varint=read_varint
        )
        self._functions: dict[Type, str] = {}
        self._sizes: dict[Type, int | None] = {}

    def inline(self, type_: Type) -> list[str]:
        """Like `_lines`, but check a record's fields inline instead of calling a function."""
        if not isinstance(type_, Record):
            return self._lines(type_)
        lines: list[str] = []
        run = 0
        for field in type_.fields.values():
            size = fixed_size(field.type, self._sizes)
            if size is None:
                lines += [*_advance(run), *self._lines(field.type)]
            run = 0 if size is None else run + size
        return lines + _advance(run)

    def _lines(self, type_: Type) -> list[str]:
        if (size := fixed_size(type_, self._sizes)) is not None:
            return _advance(size)
        if isinstance(type_, Record | Array | Map):
            return [f"p = {self._function(type_)}(b, p, depth + 1)"]
        if isinstance(type_, Union):
            return self._union(type_)
        if isinstance(type_, Enum):
            count = len(type_.symbols)
            if count <= 64:
                return [f"if (n := b[p]) & 1 or n >= {2 * count}:", _GIVE_UP, "p += 1"]
            return ["n, p = read_varint(b, p, 32)", f"if not 0 <= n < {count}:", _GIVE_UP]
        if type_.constraint:
            require = self.source.bind("require", type_.constraint.require)
            if isinstance(type_, Fixed):
                # A slice past the end of the data is only cut short. Reading the last byte first
                # raises IndexError instead.
                return [f"b[p + {type_.size - 1}]", f"{require}(b[p : (p := p + {type_.size})])"]
            return [f"datum, p = read_datum({type_.name!r}, b, p)", f"{require}(datum)"]
        if type_.name == "boolean":
            return ["if b[p] > 1:", _GIVE_UP, "p += 1"]
        if type_.name in ("int", "long"):
            return _varint(32 if type_.name == "int" else 64)
        return _sized(is_text=type_.name == "string")

    def _union(self, union: Union) -> list[str]:
        lines = ["n = b[p]", "p += 1"]
        for index, branch in enumerate(union.branches[:64]):
            lines += [f"{'elif' if index else 'if'} n == {2 * index}:"]
            lines += indented(self._lines(branch))
        return [*lines, "else:", _GIVE_UP] if union.branches else ["raise ValueError"]

    def _function(self, type_: Record | Array | Map) -> str:
        if type_ not in self._functions:
            name = self._functions[type_] = self.source.name("skip")
            body = self.inline(type_) if isinstance(type_, Record) else self._blocks(type_)
            # Records inside an array or map are checked inline, so their level is counted here.
            has_records = not isinstance(type_, Record) and isinstance(type_.items, Record)
            guard = ["depth += 1"] * has_records + [f"if depth > {MAX_DEPTH}:", _GIVE_UP]
            self.source.define(f"{name}(b, p, depth)", [*guard, *body, "return p"])
        return self._functions[type_]

    def _blocks(self, type_: Array | Map) -> list[str]:
        size = fixed_size(type_.items, self._sizes) if isinstance(type_, Array) else None
        if size == 0:
            items = ["raise ValueError"]
        elif size is not None:
            items = [f"p += count * {size}"]
        else:
            key = _MAP_KEY if isinstance(type_, Map) else []
            each = indented(key + self.inline(type_.items))
            items = ["for _ in range(count):", *each]
        head = [
            "if (n := b[p]) & 0x81:",
            "    count, p = read_varint(b, p)",
            f"    if not 0 < count <= {MAX_ITEMS}:",
            f"    {_GIVE_UP}",
            "else:",
            "    count, p = n >> 1, p + 1",
        ]
        start = ["keys = set()"] if isinstance(type_, Map) else []
        return [*start, "while b[p]:", *indented(head + items), "p += 1"]


def _advance(size: int) -> list[str]:
    return [f"p += {size}"] if size else []


def _varint(bits: int) -> list[str]:
    lines = []
    for width in (1, 2, 3):
        lines += [
            f"{'if' if width == 1 else 'elif'} b[p + {width - 1}] < 128:",
            f"    p += {width}",
        ]
    return [line.replace("p + 0", "p") for line in lines] + [
        "else:",
        f"    p = read_varint(b, p, {bits})[1]",
    ]


def _sized(*, is_text: bool) -> list[str]:
    decode = ".decode()" if is_text else ""
    return [
        "if (n := b[p]) & 0x81:",
        "    content, p = read_sized(b, p)",
        *([f"    content{decode}"] if is_text else []),
        "else:",
        f"    b[p + 1 : (p := p + 1 + (n >> 1))]{decode}" if is_text else "    p += 1 + (n >> 1)",
    ]
