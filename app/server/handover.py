"""What gunicorn's master hands to the web workers that it forks.

Every `flask` command imports this module, so it imports the gateway only when there is one.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from flask import Flask

from app import create_app

if TYPE_CHECKING:
    from app.config import Settings
    from app.overload.caps import Admission
    from app.quotas import Buckets
    from workers.pool.launcher import Pool


@dataclass(slots=True)
class Handover:
    settings: "Settings | None" = None
    pool: "Pool | None" = None
    buckets: "Buckets | None" = None
    #: A web worker puts its own here, for its event loop.
    admission: "Admission | None" = None


handover = Handover()


def served_app() -> Flask:
    """Create the application on the master's settings and pool. Without a master it has its own."""
    kafka = handover.pool.client() if handover.pool else None
    app = create_app(handover.settings, kafka, handover.buckets)
    if kafka:
        from app.context import EXTENSION

        services = app.extensions[EXTENSION]
        services.blocks.start()
        handover.admission = services.admission
    return app
