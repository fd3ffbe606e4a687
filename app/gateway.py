"""Wires the gateway's services and blueprints into a Flask application."""

import re

from flask import Flask
from flask_cors import CORS

from app import proxy
from app.auth.bearer import Authenticator
from app.auth.blueprint import auth_blueprint
from app.blocks.block_list import BlockList
from app.config import Settings
from app.context import EXTENSION
from app.overload.caps import Admission
from app.pool import LazyPool
from app.proxy import operations as ops
from app.proxy.metrics import count_outcome
from app.publish.kafka import Kafka
from app.quotas import Buckets
from app.services import Services, build_pipeline
from workers.telemetry.log import configure_logging

_CORS_REQUEST_HEADERS = [
    "Authorization",
    "Content-Encoding",
    "Content-Type",
    "Idempotency-Key",
    "RADAR-Project",
    "X-Request-Id",
]


def install_gateway(
    app: Flask, settings: Settings, kafka: Kafka | None, buckets: Buckets | None
) -> None:
    configure_logging()
    kafka = kafka or LazyPool(settings)
    blocks = BlockList(kafka)
    services = app.extensions[EXTENSION] = Services(
        settings=settings,
        kafka=kafka,
        authenticator=Authenticator(settings.auth),
        admission=Admission(settings.server.threads, kafka.wait_until_free),
        pipeline=build_pipeline(settings, kafka, [count_outcome], blocks, buckets),
        blocks=blocks,
    )
    if settings.trace_exporters:
        from app.proxy.tracing import install_tracing

        install_tracing(app, settings.trace_exporters)
    # Apps do not follow redirects.
    app.url_map.strict_slashes = app.url_map.merge_slashes = app.url_map.redirect_defaults = False
    # The blueprints' hooks run in this order: the clock starts, then media types, then the token.
    for blueprint in (ops.bp, proxy.bp, auth_blueprint(services.authenticator)):
        app.register_blueprint(blueprint, url_prefix=settings.server.prefix)
    if origins := settings.server.cors_origins:
        CORS(
            app,
            origins=[re.compile(re.escape(origin) + r"\Z") for origin in origins],
            allow_headers=_CORS_REQUEST_HEADERS,
            expose_headers=["Retry-After", "WWW-Authenticate", "X-Request-Id"],
            methods=["GET", "HEAD", "POST", "OPTIONS"],
            always_send=False,
            max_age=3600,
        )
