"""Turns a plan into Python that writes the structs of `typed.py` as Avro.

A flat value is one expression. Any other appends its pieces to `out`, and joins them once. Each
run of fixed-width fields is one `struct` call. Arrays, unions and records are written in place,
since a call costs more than most fields do. A record type that is met again gets a function, so
shared types cannot make the code grow exponentially.

The code also counts the commas that the JSON of what it wrote must have had between members and
elements. The encoder uses that number to rule out repeated members.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from msgspec import UNSET

from app.codec.binary.wire import VARINTS
from app.codec.generated import Source, indented
from app.codec.json.bare import bare_kinds
from app.codec.json.typed import wrapper_labels
from app.codec.schema.plan import Branches, Fields, Items, Plan, Scalar, Tagged
from app.codec.schema.types import BYTES, FLOAT_OVERFLOW, STRING, Enum, Fixed

#: Generated code raises one of these when a value must go to the general path. AttributeError
#: comes from a union value that has no wrapper and is of none of the union's `bare_kinds`.
UNUSUAL = (ValueError, KeyError, OverflowError, AttributeError, struct.error)
#: The quick writer raises one of these for "NaN", an infinity, or a length beyond its table. The
#: tolerant writer then takes over.
NEEDS_TOLERANCE = (struct.error, IndexError)

#: Python compiles at most 20 nested loops.
_MAX_BLOCK_DEPTH = 12
_PACKED = {
    ("boolean", "boolean"): "?",
    ("float", "float"): "f",
    ("double", "double"): "d",
    ("int", "double"): "d",
}


class Piece(NamedTuple):
    code: str
    #: The `struct` format that packs `code`. It is empty if `code` already gives bytes.
    format: str = ""
    constant: bool = False


#: An expression, statements that append to `out` themselves, or a number of commas in the JSON.
Part: TypeAlias = Piece | list[str] | int
#: Returns the encoded `value` of each typed entry, and the number of commas in those values.
Writer: TypeAlias = Callable[[list[Any]], tuple[list[bytes], int]]


class _Buffer(bytearray):
    """Replaces the list of pieces in large records, since joining takes 80 bytes a piece."""

    append = bytearray.extend  # type: ignore[assignment]


@dataclass(frozen=True, slots=True)
class _AnyLength:
    """Replaces a table from `_short_lengths`, and encodes a length of any size."""

    tag: bytes

    def __getitem__(self, length: int) -> bytes:
        return self.tag + VARINTS[length]


@lru_cache(maxsize=16)
def _short_lengths(tag: bytes) -> list[bytes]:
    """Encoded lengths, each after a union's tag, so that the two are written as one piece."""
    return [tag + VARINTS[length] for length in range(8192)]


def compile_writers(plan: Plan, prefix: bytes, name: str, owner: object) -> tuple[Writer, Writer]:
    """Return a quick writer for small texts, and a tolerant one for any size and any number."""
    generator = _Generator(name)
    source = generator.source
    parts, commas = _without_commas([_constant(prefix), *generator.parts(plan, "value", 0)])
    lines, result = generator.whole(parts)
    each = indented(["value = entry.value", *lines, f"values.append({result})"])
    start = ["values = []", f"commas = {commas} * len(entries)", "for entry in entries:"]
    source.define("write_all(entries)", [*start, *each, "return values, commas"])
    short = {name: _short_lengths(tag) for name, tag in generator.lengths.items()}
    quick = source.load(owner, begin=list, join=b"".join, **short)
    endless = {name: _AnyLength(tag) if tag else VARINTS for name, tag in generator.lengths.items()}
    packers = {name: _tolerant(pack) for name, pack in generator.packers.items()}
    tolerant = source.load(owner, begin=_Buffer, join=bytes, **endless, **packers)
    return quick["write_all"], tolerant["write_all"]


def _without_commas(parts: list[Part]) -> tuple[list[Part], int]:
    code: list[Part] = [part for part in parts if not isinstance(part, int)]
    return code, sum(part for part in parts if isinstance(part, int))


def _within_float(number: float | str) -> float | str:
    """Check the range of a float that is stored as a double, since packing it will not."""
    if not isinstance(number, str) and abs(number) >= FLOAT_OVERFLOW:
        raise OverflowError
    return number


def _tolerant(pack: Callable[..., bytes]) -> Callable[..., bytes]:
    def pack_tolerantly(*values: object) -> bytes:
        try:
            return pack(*values)
        except struct.error:
            return pack(*[float(v) if isinstance(v, str) else v for v in values])

    return pack_tolerantly


def _constant(data: bytes) -> Piece:
    return Piece(repr(data), f"{len(data)}s", constant=True)


class _Generator:
    def __init__(self, name: str) -> None:
        self.source = Source(
            f"encoder {name}", VARINTS=VARINTS, UNSET=UNSET, within_float=_within_float
        )
        self.packers: dict[str, Callable[..., bytes]] = {}
        #: The name of each table of lengths, and the tag that its entries start with.
        self.lengths = {"LENGTHS": b""}
        self._functions: dict[Plan, str] = {}
        self._seen_records: set[Fields] = set()

    def whole(self, parts: list[Part]) -> tuple[list[str], str]:
        """Return the statements to run first, and an expression for the bytes of all the parts."""
        parts = self._merged(parts)
        pieces = [part.code for part in parts if isinstance(part, Piece)]
        if len(pieces) < len(parts):
            return ["out = begin()", *self._statements(parts)], "join(out)"
        if len(pieces) > 3:
            return [], f"b''.join(({', '.join(pieces)}))"
        return [], " + ".join(pieces) or "b''"

    def parts(self, plan: Plan, value: str, depth: int) -> list[Part]:
        """Generate the code that writes `value`. `depth` is how many blocks enclose that code."""
        if isinstance(plan, Scalar):
            return self._scalar(plan, value)
        if isinstance(plan, Tagged):
            if isinstance(plan.inner, Scalar) and plan.inner.source == STRING:
                return self._text(self._checked(plan.inner, value), plan.tag)
            return [_constant(plan.tag), *self.parts(plan.inner, value, depth)]
        if depth > _MAX_BLOCK_DEPTH or plan in self._seen_records:
            return [[f"commas += {self._function(plan)}({value}, out)"]]
        if isinstance(plan, Fields):
            return self._fields(plan, value, depth)
        if isinstance(plan, Items):
            return [self._items(plan, value, depth + 1), _constant(b"\0")]
        if len(wrapper_labels(plan.source)) == 1:
            return self._only_branch(plan, value, depth + 1)
        return [self._choose_branch(plan, value, depth + 2)]

    def _statements(self, parts: list[Part]) -> list[str]:
        lines = []
        for part in self._merged(parts):
            assert not isinstance(part, int)
            lines += [f"out.append({part.code})"] if isinstance(part, Piece) else part
        return lines

    def _block(self, plan: Plan, value: str, depth: int) -> list[str]:
        return indented(self._statements(self.parts(plan, value, depth)))

    def _merged(self, parts: list[Part]) -> list[Part]:
        parts, commas = _without_commas(parts)
        merged: list[Part] = [[f"commas += {commas}"]] if commas else []
        run: list[Piece] = []
        for part in [*parts, None]:
            if isinstance(part, Piece) and part.format:
                run.append(part)
                continue
            if run:
                merged.append(self._packed(run))
                run = []
            if part:
                merged.append(part)
        return merged

    def _packed(self, run: list[Piece]) -> Piece:
        if all(piece.constant for piece in run):
            return Piece(" ".join(piece.code for piece in run))
        pack = struct.Struct("<" + "".join(piece.format for piece in run)).pack
        name = self.source.bind("pack", pack)
        self.packers[name] = pack
        return Piece(f"{name}({', '.join(piece.code for piece in run)})")

    def _function(self, plan: Plan) -> str:
        if plan not in self._functions:
            name = self._functions[plan] = self.source.name("write")
            if isinstance(plan, Fields):
                parts = self._fields(plan, "value", 0)
            else:
                parts = self.parts(plan, "value", 0)
            body = ["commas = 0", *self._statements(parts), "return commas"]
            self.source.define(f"{name}(value, out)", body)
        return self._functions[plan]

    def _fields(self, plan: Fields, value: str, depth: int) -> list[Part]:
        self._seen_records.add(plan)
        parts: list[Part] = [max(0, plan.source_count - 1)]
        for step in plan.steps:
            if isinstance(step, bytes):
                parts.append(_constant(step))
            else:
                parts += self.parts(step[1], f"{value}.f{step[0]}", depth)
        return parts

    def _scalar(self, plan: Scalar, value: str) -> list[Part]:
        sent = plan.source
        if isinstance(sent, Enum):
            table = {symbol: plan.encode(index) for symbol, index in sent.symbols.items()}
            return [Piece(f"{self.source.bind('symbols', table)}[{value}]")]
        if isinstance(sent, Fixed) or sent == BYTES:
            data = self._checked(plan, f"{value}.encode('latin-1')")
            return [Piece(f"{self.source.bind('encode', plan.encode)}({data})")]
        value = self._checked(plan, value)
        pair = sent.name, plan.target.name
        if pair in _PACKED:
            return [Piece(value, _PACKED[pair])]
        if pair == ("float", "double"):
            return [Piece(f"within_float({value})", "d")]
        if sent.name in ("int", "long"):
            return [Piece(f"VARINTS[{value}]")]
        return self._text(value) if sent.name == "string" else []

    def _checked(self, plan: Scalar, value: str) -> str:
        """Wrap the expression in the check of its logical type. Other types get no extra code."""
        constraint = plan.source.constraint
        return (
            f"{self.source.bind('require', constraint.require)}({value})" if constraint else value
        )

    def _text(self, value: str, tag: bytes = b"") -> list[Part]:
        text, table = self.source.name("text"), f"LENGTHS{tag.hex()}"
        self.lengths[table] = tag
        return [Piece(f"{table}[len({text} := {value}.encode())]"), Piece(text)]

    def _items(self, plan: Items, value: str, depth: int) -> list[str]:
        items, key, item = map(self.source.name, ("items", "key", "item"))
        loop = (
            f"for {key}, {item} in {items}.items():" if plan.is_map else f"for {item} in {items}:"
        )
        each, commas = _without_commas(self.parts(plan.each, item, depth))
        each = (self._text(key) if plan.is_map else []) + each
        block = [f"out.append(LENGTHS[count := len({items})])"]
        block += [f"commas += count * {commas + 1} - 1", loop, *indented(self._statements(each))]
        return [f"if {items} := {value}:", *indented(block)]

    def _only_branch(self, plan: Branches, value: str, depth: int) -> list[Part]:
        branch = plan.plans[wrapper_labels(plan.source)[0][1]]
        held = self.source.name("held")
        inner = f"{held}.b0"
        for kind in bare_kinds(plan.source):
            inner = f"{held} if {kind.test.format(held)} else {inner}"
        if plan.source.null is None:
            return [[f"{held} = {value}", f"{held} = {inner}"], *self.parts(branch, held, depth)]
        is_null = f"({held} := {value}) is None or ({held} := {inner}) is None"
        null = self._merged(self.parts(plan.plans[plan.source.null], "None", depth))
        parts = self._merged(self.parts(branch, held, depth))
        # With a conditional expression, a flat record needs no `out` list. Inside a loop, appending
        # to `out` is quicker.
        if depth == 1 and all(isinstance(part, Piece) for part in null + parts):
            return [Piece(f"({self.whole(null)[1]} if {is_null} else {self.whole(parts)[1]})")]
        absent, present = (indented(self._statements(each)) for each in (null, parts))
        return [[f"if {is_null}:", *absent, "else:", *present]]

    def _choose_branch(self, plan: Branches, value: str, depth: int) -> list[str]:
        """A wrapper must set exactly one of its fields. In a nullable union, that may be null."""
        labels, null = wrapper_labels(plan.source), plan.source.null
        wrapper, held = map(self.source.name, ("wrapper", "held"))
        absent = [] if null is None else self._block(plan.plans[null], "None", depth)
        cases = [(f"{wrapper} is None", absent)] if absent else []
        for kind in bare_kinds(plan.source):
            body = self._block(plan.plans[kind.branch], wrapper, depth)
            cases.append((kind.test.format(wrapper), body))
        for at, (_, index) in enumerate(labels):
            body = self._block(plan.plans[index], held, depth)
            if absent:
                body = indented([f"if {held} is None:", *absent, "else:", *body])
            rivals = [f"{wrapper}.b{n} is not UNSET" for n in range(at + 1, len(labels))]
            check = [f"    if {' or '.join(rivals)}:", "        raise ValueError"] if rivals else []
            cases.append((f"({held} := {wrapper}.b{at}) is not UNSET", check + body))
        lines = [f"{wrapper} = {value}"]
        for at, (test, body) in enumerate(cases):
            lines += [f"{'elif' if at else 'if'} {test}:", *body]
        return [*lines, "else:", "    raise ValueError"] if cases else ["raise ValueError"]
