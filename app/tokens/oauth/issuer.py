"""Names the provider and the client that a grant belongs to."""

import hashlib
from urllib.parse import urlsplit

import msgspec


class Issuer(msgspec.Struct, frozen=True):
    """This is saved in the state and in the published file, so it holds no secret."""

    # This is the scheme, host and port of the token endpoint, and so names the provider.
    origin: str
    # This is a digest of the endpoint's path and the client's id. It tells apart the realms and
    # the clients of one provider.
    client: str


def issuer_at(token_url: str, client_id: str) -> Issuer:
    parts = urlsplit(token_url)
    client = hashlib.sha256(f"{parts.path} {client_id}".encode()).hexdigest()[:32]
    return Issuer(f"{parts.scheme}://{parts.netloc}", client)
