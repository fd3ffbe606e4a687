"""Why a schema cannot be had or used."""

from app.cache import Absent
from app.errors import CheckFailed


class UnknownSchema(CheckFailed, Absent):
    """The registry says that it has no such id, subject or version."""

    check = "unknown_schema"


class UnusableSchema(CheckFailed):
    """The schema that the client named is not one in which this topic can be written."""

    check = "unusable_schema"


class RegistryUnavailable(CheckFailed):
    check = "registry_unavailable"


class UnreadableSchema(RegistryUnavailable):
    """The registry has answered, but with a schema that cannot be parsed."""
