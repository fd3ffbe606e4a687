"""Requests that a well-behaved client library would not make."""

import http.client
from urllib.parse import urlsplit


def begin_upload(url, headers, body, sent):
    """A connection on which only the first `sent` bytes of a post have gone out."""
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=10)
    connection.putrequest("POST", address.path)
    for name, value in (headers | {"Content-Length": len(body)}).items():
        connection.putheader(name, value)
    connection.endheaders(body[:sent])
    return connection
