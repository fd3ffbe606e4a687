"""Why the pipeline refuses a batch, beyond what the codec, the registry and the rules find."""

from app.errors import CheckFailed, Reason


class UnknownTopic(CheckFailed):
    check = Reason.UNKNOWN_TOPIC


class UnknownPartition(CheckFailed):
    check = Reason.UNKNOWN_PARTITION


class SchemaNotNamed(CheckFailed):
    check = Reason.SCHEMA_NOT_NAMED

    def __init__(self, side: str) -> None:
        super().__init__(f"The body has neither a numeric {side}_schema_id nor a {side}_schema")
        self.path = f"{side}_schema_id"


class Rehearsed(CheckFailed):
    """The batch has passed every check. A 2xx would make a phone delete what nobody has stored."""

    check = Reason.REHEARSAL

    def __init__(self) -> None:
        super().__init__("The batch is valid, but this gateway is rehearsing. Nothing was written.")
