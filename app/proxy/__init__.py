"""The REST routes, and all that is done for each request."""

from flask import Flask

from app.auth.blueprint import auth_blueprint
from app.config import Settings
from app.proxy import metadata, operations, produce, stream
from app.proxy.blueprint import bp
from app.proxy.context import EXTENSION
from app.proxy.cors import allow_origins
from app.proxy.metrics import count_outcome
from app.publish.kafka import Kafka
from app.quotas import Buckets
from app.services import Services
from workers.telemetry.log import configure_logging

# Importing these modules adds their routes to the blueprint.
__all__ = ["install_gateway", "metadata", "produce", "stream"]


def install_gateway(
    app: Flask, settings: Settings, kafka: Kafka | None, buckets: Buckets | None
) -> None:
    configure_logging()
    services = app.extensions[EXTENSION] = Services(settings, kafka, [count_outcome], buckets)
    if settings.trace_exporters:
        # OpenTelemetry is an optional extra.
        from app.proxy.tracing import install_tracing

        install_tracing(app, settings.trace_exporters)
    # Apps do not follow redirects.
    app.url_map.strict_slashes = app.url_map.merge_slashes = app.url_map.redirect_defaults = False
    # The blueprints' hooks run in this order: the clock starts, then media types, then the token.
    for blueprint in (operations.bp, bp, auth_blueprint(services.authenticator)):
        app.register_blueprint(blueprint, url_prefix=settings.server.prefix)
    if settings.server.cors_origins:
        allow_origins(app, settings.server.cors_origins)
