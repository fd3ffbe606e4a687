"""The routes' own fixtures: Flask's test client, with Kafka in memory."""

from tests.proxy.conftest import caller, kafka, make_caller, settings_with, site

__all__ = ["caller", "kafka", "make_caller", "settings_with", "site"]
