import random

import pytest

from app.config import ConfigError
from app.config.jaas import parse_jaas
from app.config.values import Value

PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule"


def parse(text):
    return parse_jaas(Value("sasl.jaas.config", text))


@pytest.mark.parametrize(
    ("options", "password"),
    [
        ('username="u" password="p";', "p"),
        ("password = 'a\"b'\r\n\tusername = u ;\n", 'a"b'),
        (r'username="u" password="a\"b\\c\101\t\q";', 'a"b\\cA\tq'),
        ('username="u" password="; x=y // /* é";', "; x=y // /* é"),
        ('/* password="x" */ username="u" // old\n password=p-1_$;', "p-1_$"),
    ],
)
def test_quotes_escapes_and_comments_are_read_as_java_reads_them(options, password):
    assert parse(f"{PLAIN} REQUIRED {options}") == ("u", password)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'{PLAIN} required username="u" password="hunter2"', "must read"),
        (f'{PLAIN} username="u" password="hunter2";', "must read"),
        (f'{PLAIN} required username="u" password="hunter2;', "open quote"),
        (f"{PLAIN} required username=u password=a/hunter2;", "stray character"),
        (f'{PLAIN} required username="u" password="hunter2"; {PLAIN} required;', "must read"),
        (f'{PLAIN} required password="hunter2";', "needs a username"),
        (f'{PLAIN} required username="u" password="a" hunter2="b";', "has an option other"),
        (f'{PLAIN} required username="u" password="hunter2" tokenauth=true;', "delegation"),
        ('com.sun.Krb5LoginModule required keyTab="hunter2";', "PlainLoginModule or Scram"),
    ],
)
def test_anything_else_is_refused_without_quoting_it(text, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        parse(text)
    assert "hunter2" not in str(caught.value)


def test_any_credentials_survive_quoting():
    rng = random.Random(1)
    for _ in range(1000):
        quote = rng.choice("'\"")
        login = tuple(
            "".join(rng.choices("a07n \"'\\;=/*#\né😀", k=rng.randint(1, 12))) for _ in "up"
        )
        escapes = str.maketrans({"\\": "\\\\", quote: "\\" + quote, "\n": "\\n"})
        user, password = (quote + part.translate(escapes) + quote for part in login)
        assert parse(f"{PLAIN} required username={user} password={password};") == login


def test_damaged_text_parses_or_is_refused_without_quoting_it():
    rng = random.Random(2)
    pieces = [*"\"'\\;= \n\r/*é", "//", "/*", "*/", "\\7", "password", ""]
    refused = 0
    for _ in range(5000):
        text = f'{PLAIN} required username="u" password="ZZZZZZ";'
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(PLAIN), len(text) + 1)
            text = text[:at] + rng.choice(pieces) + text[at + rng.randrange(3) :]
        try:
            assert all(parse(text))
        except ConfigError as error:
            refused += 1
            assert "Z" not in str(error)
    assert 0 < refused < 5000
