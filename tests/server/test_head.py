"""The quick way to read a request's head gives what gunicorn's parser gives."""

import random

from gunicorn.config import Config
from gunicorn.http.errors import NoMoreData, ParseException
from gunicorn.http.message import Request
from gunicorn.http.unreader import IterUnreader

from app.server import head

CONFIG, CLIENT = Config(), ("192.0.2.1", 1)
LINES = [
    b"Host: gateway",
    b"content-length: 4",
    b"Content-Length: 04",
    b"Content-Type: application/json; a: b",
    b"Authorization:  Bearer x.y.z",
    b"Connection: Close",
    b"Connection: keep-alive",
    b"Content_Length: 9",
    b"Transfer-Encoding: chunked",
    b"Expect: 100-continue",
    b"X-Empty: ",
]
DAMAGE = [b"", b"\r\n", *(bytes([byte]) for byte in b" \t\r\n\0\x1c\x7f\x85\xb2:/?#%+-_0a")]


def outcome(read, text):
    unreader = IterUnreader([])
    try:
        found = read(text, unreader)
    except (ParseException, NoMoreData) as error:
        return type(error)
    body = found.body if isinstance(found.body, int) else "chunks"
    return found._replace(body=body), unreader.take_buffered()


def by_gunicorn(text, unreader):
    unreader.unread(text)
    return head.parsed_head(Request(CONFIG, unreader, CLIENT))


def test_both_ways_agree_on_sound_and_damaged_heads(monkeypatch):
    pick, parsed = random.Random(1), []
    monkeypatch.setattr(head, "Request", lambda *given: parsed.append(1) or Request(*given))
    for _ in range(20_000):
        lines = [b"POST /kafka/topics/a.b HTTP/1.1", *pick.choices(LINES, k=pick.randrange(4))]
        text = b"\r\n".join([*lines, b"", b"body"])
        for _ in range(pick.randrange(3)):
            at = pick.randrange(len(text))
            text = text[:at] + pick.choice(DAMAGE) + text[at + pick.randrange(2) :]
        ours = outcome(lambda text, rest: head.read_head(text, CONFIG, rest, CLIENT), text)
        assert ours == outcome(by_gunicorn, text), text
    assert 2_000 < len(parsed) < 18_000
