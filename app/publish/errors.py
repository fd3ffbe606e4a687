"""Why a batch is not published, beyond the faults that the codec finds."""


class UnknownTopic(Exception):
    pass


class UnknownPartition(Exception):
    pass


class SchemaNotNamed(Exception):
    def __init__(self, side: str) -> None:
        super().__init__(f"The body has neither a numeric {side}_schema_id nor a {side}_schema")
        self.side = side


class UnknownSchema(Exception):
    """The registry says that it has no such id, subject or version."""


class UnusableSchema(Exception):
    """The schema that the client named is not one in which this topic can be written."""


class RegistryUnavailable(Exception):
    pass


class Unavailable(Exception):
    """The gateway cannot do the work now. Nothing was written."""


class Overloaded(Unavailable):
    pass


class OutOfTime(Unavailable):
    def __init__(self) -> None:
        super().__init__("The request outlasted server.requestTimeout. Nothing was written.")
