"""`gateway.yml` and the environment, read into frozen settings."""

from app.config.console import ConsoleSettings, OidcSettings, PortalSettings
from app.config.errors import ConfigError
from app.config.load import load_settings
from app.config.public_keys import public_key_der, signing_algorithms
from app.config.quota import Quota
from app.config.rules import AccessRule
from app.config.settings import (
    AuthSettings,
    ProviderSettings,
    RegistrySettings,
    RetrySettings,
    ServerSettings,
    Settings,
)

__all__ = [
    "AccessRule",
    "AuthSettings",
    "ConfigError",
    "ConsoleSettings",
    "OidcSettings",
    "PortalSettings",
    "ProviderSettings",
    "Quota",
    "RegistrySettings",
    "RetrySettings",
    "ServerSettings",
    "Settings",
    "load_settings",
    "public_key_der",
    "signing_algorithms",
]
