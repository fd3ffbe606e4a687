"""`gateway.yml` and the environment, read into frozen settings."""

from app.config.errors import ConfigError
from app.config.load import load_settings
from app.config.public_keys import public_key_der, signing_algorithm
from app.config.settings import (
    AuthSettings,
    KafkaSettings,
    RegistrySettings,
    RetrySettings,
    ServerSettings,
    Settings,
)

__all__ = [
    "AuthSettings",
    "ConfigError",
    "KafkaSettings",
    "RegistrySettings",
    "RetrySettings",
    "ServerSettings",
    "Settings",
    "load_settings",
    "public_key_der",
    "signing_algorithm",
]
