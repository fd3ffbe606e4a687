"""The kinds of fault, by what they may cost."""

from enum import Enum


class Kind(Enum):
    """The command takes a kind's name in lower case, and the report shows its value."""

    BROKER = "Broker stalls and lost leaders"
    GATEWAY = "Killed gateways or their processes"
    REPLY = "Lost replies"
    ROUTINE = "Reloads, shutdowns, registry and key outages"
    NONE = "No fault"

    @property
    def may_duplicate(self) -> bool:
        """Whether a gateway can be unaware that the records of a resend are already stored."""
        return self not in (Kind.BROKER, Kind.NONE)
