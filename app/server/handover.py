"""What a web worker inherits from gunicorn's master, which cannot pass arguments to `wsgi:app`."""

from typing import TYPE_CHECKING, NamedTuple

from flask import Flask

from app import create_app

# Every `flask` command imports this module, and most of them have no use for the gateway.
if TYPE_CHECKING:
    from app.config import Settings
    from app.publish.kafka import Kafka
    from app.quotas import Buckets


class Inheritance(NamedTuple):
    settings: "Settings | None" = None
    kafka: "Kafka | None" = None
    buckets: "Buckets | None" = None


#: The master sets this once in each web worker, just after the fork.
inherited = Inheritance()


def served_app() -> Flask:
    """Create the application on the master's settings and pool. Without a master it has its own."""
    return create_app(*inherited)
