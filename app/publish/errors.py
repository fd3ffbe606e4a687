"""Why the pipeline refuses a batch, beyond what the codec, the registry and the rules find."""

from app.errors import CheckFailed, Unavailable


class UnknownTopic(CheckFailed):
    check = "unknown_topic"


class UnknownPartition(CheckFailed):
    check = "unknown_partition"


class SchemaNotNamed(CheckFailed):
    check = "schema_not_named"

    def __init__(self, side: str) -> None:
        super().__init__(f"The body has neither a numeric {side}_schema_id nor a {side}_schema")
        self.path = f"{side}_schema_id"


class OutOfTime(Unavailable):
    check = "request_timeout"

    def __init__(self) -> None:
        super().__init__("The request outlasted server.requestTimeout. Nothing was written.")


class Rehearsed(CheckFailed):
    """The batch has passed every check. A 2xx would make a phone delete what nobody has stored."""

    check = "rehearsal"

    def __init__(self) -> None:
        super().__init__("The batch is valid, but this gateway is rehearsing. Nothing was written.")
