"""Why a schema cannot be had or used."""

from app.cache import Absent
from app.errors import CheckFailed, Reason


class UnknownSchema(CheckFailed, Absent):
    """The registry says that it has no such id, subject or version."""

    check = Reason.UNKNOWN_SCHEMA


class UnusableSchema(CheckFailed):
    """The schema that the client named is not one in which this topic can be written."""

    check = Reason.UNUSABLE_SCHEMA


class RegistryUnavailable(CheckFailed):
    check = Reason.REGISTRY_UNAVAILABLE


class UnreadableSchema(RegistryUnavailable):
    """The registry has answered, but with a schema that cannot be parsed."""
