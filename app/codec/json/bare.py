"""The union values without a wrapper that the compiled path takes.

`bare_branch` chooses a branch for each such value. Here it is asked once for a whole kind of
values, wherever its answer is the same for all of them. The rest take the general path.
"""

from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from app.codec.json.reader import bare_branch
from app.codec.json.scalars import Number
from app.codec.schema.types import BYTES, INTEGER_RANGES, STRING, Enum, Fixed, Map, Record, Union

#: The whole numbers that each numeric type holds exactly.
_WHOLE = INTEGER_RANGES | {"float": range(-(2**24), 2**24), "double": range(-(2**53), 2**53)}
_IS_TEXT = "type({0}) is str"
#: For each Avro type that is not decoded as text, the test that recognises its decoded values.
#: A float or double can be text as well, since JSON writes "NaN" and the infinities in quotes.
_TESTS = {"boolean": "type({0}) is bool", "array": "type({0}) is list"}
_TESTS |= dict.fromkeys(("int", "long"), "type({0}) is int")
_TESTS |= dict.fromkeys(("float", "double"), f"type({{0}}) is float or {_IS_TEXT}")


class BareKind(NamedTuple):
    """One kind of JSON value, such as text, that always goes to the same branch of a union."""

    branch: int
    #: A Python expression for the generated code, in which `{0}` stands for the decoded value. It
    #: is true for a value of this kind, and false for a wrapper.
    test: str
    #: Their msgspec type, if that is not the type of the branch itself.
    narrowed: Any = None


def bare_kinds(union: Union) -> list[BareKind]:
    if len(union.others) != 1:
        return _texts(union) + _booleans(union) + _numbers(union)
    (index,) = union.others
    match only := union.branches[index]:
        case Map() | Record():
            # A wrapper is an object too, and msgspec cannot tell two kinds of object apart.
            return []
        case Enum() | Fixed():
            return [BareKind(index, _IS_TEXT)]
    return [BareKind(index, _TESTS.get(only.name, _IS_TEXT))]


def _texts(union: Union) -> list[BareKind]:
    indexes = [
        index
        for index, branch in enumerate(union.branches)
        if isinstance(branch, Enum | Fixed) or branch in (STRING, BYTES)
    ]
    # A text goes to the first of these branches that it fits. Only a string fits every text, so
    # with an enum, fixed or bytes in front of another, the branch depends on the value.
    is_certain = len(indexes) == 1 or (indexes and union.branches[indexes[0]] == STRING)
    return [BareKind(indexes[0], _IS_TEXT)] if is_certain else []


def _booleans(union: Union) -> list[BareKind]:
    index = bare_branch(union, True)
    return [] if index is None else [BareKind(index, _TESTS["boolean"])]


def _numbers(union: Union) -> list[BareKind]:
    if (first := bare_branch(union, 0)) is None:
        return []
    whole = _WHOLE[union.branches[first].name]
    kinds = [BareKind(first, _TESTS["int"], Annotated[int, Meta(ge=whole[0], le=whole[-1])])]
    if union.branches[first].name == "double":
        return [*kinds, BareKind(first, "type({0}) is float", float)]
    # Where a float comes before a double, it gets the fractions that it holds exactly, such as 0.5,
    # and the double gets the rest, such as 0.1. Only if both go to one branch do all fractions.
    index, other = (bare_branch(union, Number(text)) for text in ("0.5", "0.1"))
    if index is not None and index == other and union.branches[index].name in ("float", "double"):
        # A whole number that is written as 3.0 may go to an int, so the general path decides it.
        kinds.append(BareKind(index, "type({0}) is float and not {0}.is_integer()", float))
    return kinds
