"""The provider's addresses, other than its present token endpoint."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from app.tokens.dil.properties import Properties
from app.tokens.errors import as_config_error
from app.tokens.oauth.request import checked_url


@dataclass(frozen=True, slots=True, repr=False)
class Endpoints:
    authorization_uri: str
    redirect_uri: str
    scope: str
    revocation_uri: str
    earlier_token_uri: str


def load_endpoints(properties: Properties) -> Endpoints:
    def url(key: str) -> str:
        value = properties.text(key)
        with as_config_error(key):
            return checked_url(value)[0] if value else ""

    redirect_uri = properties.text("sluicegate.redirect.uri", "http://127.0.0.1/callback")
    with as_config_error("sluicegate.redirect.uri"):
        try:
            # Reading the port checks it.
            is_url = urlsplit(redirect_uri).scheme and urlsplit(redirect_uri).port != -1
        except ValueError:
            is_url = False
        if not is_url:
            raise ValueError("is not a valid URL")
    return Endpoints(
        url("sluicegate.authorization.uri"),
        redirect_uri,
        properties.text("sluicegate.authorization.scope"),
        url("sluicegate.revocation.uri"),
        url("sluicegate.earlier.source.uri"),
    )
