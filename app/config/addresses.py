"""The addresses at which the gateway and the console listen, and from which browsers call."""

import re
from urllib.parse import SplitResult

from app.config.values import Value

Address = tuple[str, int]


def listen_url(value: Value) -> SplitResult:
    if value.base_url().scheme == "https":
        raise value.error("must start with http://; the proxy in front of the gateway does TLS")
    return own_url(value)


def url_without_credentials(value: Value) -> SplitResult:
    if (url := value.base_url()).username is not None:
        raise value.error("must not hold credentials")
    return url


def own_url(value: Value) -> SplitResult:
    """The URL under which one of our applications has its routes."""
    url = url_without_credentials(value)
    # The path becomes part of Flask's routing rules, where < and > have a meaning.
    if not re.fullmatch(r"(/(?!\.\.?(/|$))[\w.~-]+)*", url.path, re.ASCII):
        raise value.error("must have a path of letters, digits and . _ ~ - between single slashes")
    return url


def own_origin(value: Value) -> str:
    url = own_url(value)
    return origin_of(Value(value.name, f"{url.scheme}://{url.netloc}"))


def origin_of(value: Value) -> str:
    """The origin as a browser sends it."""
    match = re.fullmatch(
        r"([a-z][a-z0-9+.-]*)://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?", value.text.lower()
    )
    if not match:
        raise value.error("must be an origin such as https://app.example.org, with no path or *")
    scheme, host, port = match.groups("")
    is_implied = (scheme, port) in (("http", ":80"), ("https", ":443"))
    return f"{scheme}://{host}{'' if is_implied else port}"


def host_and_port(value: Value) -> Address:
    match = re.fullmatch(r"(?:([\w.-]+)|\[([0-9a-fA-F:]+)\]):([0-9]{1,5})", value.word())
    if not match or not 0 < int(match[3]) < 65536:
        raise value.error("must be host:port, such as 127.0.0.1:9100")
    return match[1] or match[2], int(match[3])
