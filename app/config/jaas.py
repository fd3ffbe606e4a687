"""The login in `sasl.jaas.config`, as properties of librdkafka.

The grammar is that of Java's StreamTokenizer, with which Kafka reads the setting. No message
quotes the text: after one stray quote, any part of it may be the password.
"""

import re
from collections.abc import Iterator

from app.config.values import Value

_PASSWORD_MODULES = {
    "org.apache.kafka.common.security.plain.PlainLoginModule",
    "org.apache.kafka.common.security.scram.ScramLoginModule",
}
_OAUTH_MODULE = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
#: The options of Kafka's own handler for the client credentials grant, and then those of Strimzi's.
_OAUTH_OPTIONS = {
    "clientId": "client.id",
    "clientSecret": "client.secret",
    "scope": "scope",
    "oauth.client.id": "client.id",
    "oauth.client.secret": "client.secret",
    "oauth.scope": "scope",
    "oauth.token.endpoint.uri": "token.endpoint.url",
}
_FLAGS = {"required", "requisite", "sufficient", "optional"}
_TOKEN = re.compile(
    r"""
      (?P<skip> [\x00-\x20]+ | //[^\r\n]* | /\*.*?\*/ )
    | (?P<quoted> "(?:[^"\\\r\n]|\\.)*+" | '(?:[^'\\\r\n]|\\.)*+' )
    | (?P<word> [A-Za-z0-9_$.\xa0-\U0010ffff-]+ )
    | (?P<mark> [=;] )
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:([0-3][0-7]{0,2}|[4-7][0-7]?)|(.))", re.DOTALL)
_CONTROLS = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_FORM = 'must read: <login module> required username="..." password="...";'


def parse_jaas(value: Value) -> dict[str, str]:
    tokens = list(_tokens(value))
    # One letter for each token, so that the whole grammar is one pattern.
    shape = "".join(text if kind == "mark" else kind[0] for kind, text in tokens)
    texts = [text for _, text in tokens]
    if not re.fullmatch(r"ww(w=[wq])*;", shape) or texts[1].lower() not in _FLAGS:
        raise value.error(_FORM)
    options = dict(zip(texts[2:-1:3], texts[4:-1:3], strict=True))
    if texts[0] == _OAUTH_MODULE:
        return _oauth_login(value, options)
    if texts[0] not in _PASSWORD_MODULES:
        raise value.error(
            "must name Kafka's PlainLoginModule or ScramLoginModule, or its OAuthBearerLoginModule"
        )
    username, password = options.pop("username", ""), options.pop("password", "")
    if not username or not password:
        raise value.error("needs a username and a password")
    if options.pop("tokenauth", "false").lower() != "false":
        raise value.error("asks for delegation tokens, which librdkafka does not support")
    if options:
        raise value.error("has an option other than username and password")
    return {"sasl.username": username, "sasl.password": password}


def _oauth_login(value: Value, options: dict[str, str]) -> dict[str, str]:
    login, extensions = {}, []
    for name, text in options.items():
        if name.startswith("extension_"):
            extensions.append(f"{name.removeprefix('extension_')}={text}")
        elif name in _OAUTH_OPTIONS:
            login[_OAUTH_OPTIONS[name]] = text
        else:
            raise value.error(
                f"has an option other than {', '.join(_OAUTH_OPTIONS)} and extension_*. The token "
                "endpoint's authorities go in the property https.ca.location"
            )
    if extensions:
        login["extensions"] = ",".join(extensions)
    return {f"sasl.oauthbearer.{name}": text for name, text in login.items()}


def _tokens(value: Value) -> Iterator[tuple[str, str]]:
    position = 0
    while position < len(value.text):
        match = _TOKEN.match(value.text, position)
        if match is None:
            raise value.error(f"has an open quote or a stray character at position {position + 1}")
        position = match.end()
        if match.lastgroup == "quoted":
            yield "quoted", _ESCAPE.sub(_unescape, match[0][1:-1])
        elif match.lastgroup in ("word", "mark"):
            yield match.lastgroup, match[0]


def _unescape(match: re.Match[str]) -> str:
    octal, character = match.groups()
    return chr(int(octal, 8)) if octal else _CONTROLS.get(character, character)
