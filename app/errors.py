"""The base of every expected failure."""


class CheckFailed(Exception):
    """A request was refused for a known reason. Its message is shown to the client.

    The message must never quote a token or a record's value. `app.proxy.failures` has the HTTP
    status for each `check`.
    """

    #: The name of the failed check in the log, the metrics and the console.
    check: str
    #: The field at fault, such as `records[3].value.time`.
    path: str | None = None
    #: Further text for the operator alone.
    detail: str | None = None
    #: When it is worth trying again, if that is known.
    retry_after_s: float | None = None


class Unavailable(CheckFailed):
    """The gateway cannot do the work now. Nothing was written."""

    check = "unavailable"


class Overloaded(Unavailable):
    check = "overloaded"
