"""The options for reading a key or value, and the counts of what reading it changed."""

from typing import Final

from msgspec import Struct

MAX_IGNORED_PATHS: Final = 100


class ReadOptions(Struct, frozen=True):
    #: How many faults of one key or value are collected before InvalidRecord is raised.
    max_faults: int = 1
    #: Whether unknown members and trailing bytes are dropped, instead of being faults.
    drop_unknown: bool = False


class ConversionStats(Struct, frozen=True):
    #: Unknown members and runs of trailing bytes that were dropped.
    ignored: int = 0
    #: Missing or null members that took their field's default.
    defaulted: int = 0
    #: Unpaired surrogates that were stored as U+FFFD.
    replaced: int = 0
    #: Keys and values that the compiled path left to the general path.
    general: int = 0
    #: The field paths of the first ignored members.
    ignored_paths: tuple[str, ...] = ()

    def __add__(self, other: "ConversionStats") -> "ConversionStats":
        if other is NO_STATS:
            return self
        return ConversionStats(
            self.ignored + other.ignored,
            self.defaulted + other.defaulted,
            self.replaced + other.replaced,
            self.general + other.general,
            (self.ignored_paths + other.ignored_paths)[:MAX_IGNORED_PATHS],
        )


NO_STATS: Final = ConversionStats()
