"""Turns a plan into Python that writes the structs of `typed.py` as Avro.

Each run of fixed-width fields becomes one `struct` call, and each record type one function.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import UNSET

from app.codec.plan import Branches, Fields, Items, Plan, Scalar, Tagged
from app.codec.source import Source, indented
from app.codec.typed import wrapper_labels
from app.codec.types import BYTES, Enum, Fixed
from app.codec.wire import VARINTS, sized

#: What generated code raises for a value that it leaves to the general path.
UNUSUAL = (ValueError, KeyError, OverflowError, struct.error)

_PACKED = {
    ("boolean", "boolean"): "?",
    ("float", "float"): "f",
    ("double", "double"): "d",
    ("int", "double"): "d",
}


class Part(NamedTuple):
    code: str
    #: The `struct` format that packs `code`; none if `code` gives bytes.
    format: str = ""
    constant: bool = False


class Writers(NamedTuple):
    one: Callable[[Any], bytes]
    #: Writes the `value` of each entry of a typed batch.
    all: Callable[[list[Any]], list[bytes]]


def compile_writers(plan: Plan, prefix: bytes, owner: object) -> tuple[Writers, Writers]:
    """Writers for finite numbers, and slower twins that also take "NaN" and the infinities."""
    generator = _Generator()
    source = generator.source
    code = generator.join([generator.constant(prefix), *generator.inline(plan, "value")])
    source.define("write_one(value)", [f"return {code}"])
    loop = ["for entry in entries:", *indented(["value = entry.value", f"out.append({code})"])]
    source.define("write_all(entries)", ["out = []", *loop, "return out"])
    plain = source.load(owner)
    tolerant = source.load(owner, **{n: _tolerant(p) for n, p in generator.packers.items()})
    return (
        Writers(plain["write_one"], plain["write_all"]),
        Writers(tolerant["write_one"], tolerant["write_all"]),
    )


def _tolerant(pack: Callable[..., bytes]) -> Callable[..., bytes]:
    def pack_tolerantly(*values: object) -> bytes:
        try:
            return pack(*values)
        except struct.error:
            return pack(*[float(v) if isinstance(v, str) else v for v in values])

    return pack_tolerantly


class _Generator:
    def __init__(self) -> None:
        self.source = Source("encoder", VARINTS=VARINTS, UNSET=UNSET, sized=sized)
        self.packers: dict[str, Callable[..., bytes]] = {}
        self._functions: dict[Plan, str] = {}

    def constant(self, data: bytes) -> Part:
        return Part(repr(data), f"{len(data)}s", constant=True)

    def join(self, parts: list[Part]) -> str:
        """One expression that gives the bytes of all the parts."""
        pieces: list[str] = []
        run: list[Part] = []
        for part in [*parts, Part("")]:
            if part.format:
                run.append(part)
                continue
            if run:
                pieces.append(self._packed(run))
                run = []
            if part.code:
                pieces.append(part.code)
        if len(pieces) > 3:
            return f"b''.join(({', '.join(pieces)}))"
        return " + ".join(pieces) or "b''"

    def _packed(self, run: list[Part]) -> str:
        if all(part.constant for part in run):
            return " ".join(part.code for part in run)
        pack = struct.Struct("<" + "".join(part.format for part in run)).pack
        name = self.source.bind("pack", pack)
        self.packers[name] = pack
        return f"{name}({', '.join(part.code for part in run)})"

    def inline(self, plan: Plan, value: str) -> list[Part]:
        """Like `_parts`, but a record's fields are written in place."""
        if not isinstance(plan, Fields):
            return self._parts(plan, value)
        parts = []
        for step in plan.steps:
            if isinstance(step, bytes):
                parts.append(self.constant(step))
            else:
                parts += self._parts(step[1], f"{value}.f{step[0]}")
        checks = [f"({self._function(check)}({value}.f{at}) and b'')" for at, check in plan.dropped]
        return parts + [Part(check) for check in checks]

    def _parts(self, plan: Plan, value: str) -> list[Part]:
        match plan:
            case Scalar():
                return self._scalar(plan, value)
            case Tagged():
                return [self.constant(plan.tag), *self._parts(plan.inner, value)]
            case Items():
                return [self._items(plan, value)]
            case Branches() if len(wrapper_labels(plan.source)) == 1:
                return self._only_branch(plan, value)
        return [Part(f"{self._function(plan)}({value})")]

    def _function(self, plan: Plan) -> str:
        if plan not in self._functions:
            name = self._functions[plan] = self.source.name("write")
            if isinstance(plan, Branches) and len(wrapper_labels(plan.source)) != 1:
                body = self._choose_branch(plan)
            else:
                body = [f"return {self.join(self.inline(plan, 'value'))}"]
            self.source.define(f"{name}(value)", body)
        return self._functions[plan]

    def _scalar(self, plan: Scalar, value: str) -> list[Part]:
        sent = plan.source
        if isinstance(sent, Enum):
            table = {symbol: plan.encode(index) for symbol, index in sent.symbols.items()}
            return [Part(f"{self.source.bind('symbols', table)}[{value}]")]
        if isinstance(sent, Fixed) or sent == BYTES:
            return [Part(f"{self.source.bind('encode', plan.encode)}({value}.encode('latin-1'))")]
        pair = sent.name, plan.target.name
        if pair in _PACKED:
            return [Part(value, _PACKED[pair])]
        if pair in (("int", "int"), ("int", "long"), ("long", "long")):
            return [Part(f"VARINTS[{value}]")]
        if pair == ("string", "string"):
            text = self.source.name("text")
            return [Part(f"VARINTS[len({text} := {value}.encode())]"), Part(text)]
        if pair == ("null", "null"):
            return []
        return [Part(f"{self.source.bind('encode', plan.encode)}({value})")]

    def _items(self, plan: Items, value: str) -> Part:
        write, items = self._function(plan.each), self.source.name("items")
        if plan.is_map:
            each = f"[sized(key.encode()) + {write}(item) for key, item in {items}.items()]"
        else:
            each = f"map({write}, {items})"
        block = f"b''.join([VARINTS[len({items})], *{each}, b'\\0'])"
        return Part(f"({block} if ({items} := {value}) else b'\\0')")

    def _null(self, plan: Branches) -> str | None:
        null = plan.source.null
        return None if null is None else self.join(self._parts(plan.plans[null], "None"))

    def _only_branch(self, plan: Branches, value: str) -> list[Part]:
        branch = plan.plans[wrapper_labels(plan.source)[0][1]]
        if (null := self._null(plan)) is None:
            return self._parts(branch, f"{value}.b0")
        held = self.source.name("held")
        is_null = f"({held} := {value}) is None or ({held} := {held}.b0) is None"
        return [Part(f"({null} if {is_null} else {self.join(self._parts(branch, held))})")]

    def _choose_branch(self, plan: Branches) -> list[str]:
        """A wrapper must set exactly one of its fields."""
        labels, null = wrapper_labels(plan.source), self._null(plan)
        body = [] if null is None else ["if value is None:", f"    return {null}"]
        for at, (_, index) in enumerate(labels):
            rivals = " or ".join(f"value.b{n} is not UNSET" for n in range(at + 1, len(labels)))
            code = self.join(self._parts(plan.plans[index], "held"))
            body += [
                f"if (held := value.b{at}) is not UNSET:",
                *indented([f"if {rivals}:", "    raise ValueError"] if rivals else []),
                f"    return {code if null is None else f'{null} if held is None else {code}'}",
            ]
        return [*body, "raise ValueError"]
