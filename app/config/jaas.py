"""The user name and password in `sasl.jaas.config`.

The grammar is that of Java's StreamTokenizer, with which Kafka reads the setting. No message
quotes the text: after one stray quote, any part of it may be the password.
"""

import re
from collections.abc import Iterator

from app.config.values import Value

_MODULES = {
    "org.apache.kafka.common.security.plain.PlainLoginModule",
    "org.apache.kafka.common.security.scram.ScramLoginModule",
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


def parse_jaas(value: Value) -> tuple[str, str]:
    tokens = list(_tokens(value))
    # One letter for each token, so that the whole grammar is one pattern.
    shape = "".join(text if kind == "mark" else kind[0] for kind, text in tokens)
    texts = [text for _, text in tokens]
    if not re.fullmatch(r"ww(w=[wq])*;", shape) or texts[1].lower() not in _FLAGS:
        raise value.error(_FORM)
    if texts[0] not in _MODULES:
        raise value.error("must name Kafka's PlainLoginModule or ScramLoginModule")
    options = dict(zip(texts[2:-1:3], texts[4:-1:3], strict=True))
    username, password = options.pop("username", ""), options.pop("password", "")
    if not username or not password:
        raise value.error("needs a username and a password")
    if options.pop("tokenauth", "false").lower() != "false":
        raise value.error("asks for delegation tokens, which librdkafka does not support")
    if options:
        raise value.error("has an option other than username and password")
    return username, password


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
