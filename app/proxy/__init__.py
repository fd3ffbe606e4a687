"""The blueprint for the REST routes."""

from app.proxy import metadata, produce, stream
from app.proxy.blueprint import bp

__all__ = ["bp", "metadata", "produce", "stream"]
