import random

import pytest

from app.config import ConfigError
from app.config.jaas import parse_jaas
from app.config.values import Value

PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule"


def parse(text):
    login = parse_jaas(Value("sasl.jaas.config", text))
    return login["sasl.username"], login["sasl.password"]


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


OAUTH = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
HANDLER = "sasl.login.callback.handler.class"
SASL = {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}
KAFKAS = {
    HANDLER: "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
    "sasl.oauthbearer.token.endpoint.url": "https://login/token",
    "sasl.jaas.config": f"{OAUTH} clientId='gate' clientSecret='hunter2' scope='a b';",
}
KAFKA_4S = KAFKAS | {
    "sasl.jaas.config": f"{OAUTH};",
    "sasl.oauthbearer.client.credentials.client.id": "gate",
    "sasl.oauthbearer.client.credentials.client.secret": "hunter2",
    "sasl.oauthbearer.scope": "a b",
}
STRIMZIS = {
    HANDLER: "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler",
    "sasl.jaas.config": f'{OAUTH} oauth.client.id="gate" oauth.client.secret="hunter2" '
    'oauth.scope="a b" oauth.token.endpoint.uri="https://login/token";',
}


@pytest.mark.parametrize("properties", [KAFKAS, KAFKA_4S, STRIMZIS])
def test_each_java_form_of_an_oauth_login_is_translated(load, properties):
    settings = load(producer=SASL | properties)

    for client in (settings.kafka.producer, settings.kafka.admin):
        assert {name: text for name, text in client.items() if name.startswith("sasl.")} == {
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": "https://login/token",
            "sasl.oauthbearer.client.id": "gate",
            "sasl.oauthbearer.client.secret": "hunter2",
            "sasl.oauthbearer.scope": "a b",
        }
    assert settings.warnings == ()


def test_confluent_clouds_extensions_are_passed_on(load):
    options = "clientId=a clientSecret=b extension_logicalCluster='lkc-1' extension_pool='p-1'"

    kafka = load(producer=SASL | KAFKAS | {"sasl.jaas.config": f"{OAUTH} {options};"}).kafka

    assert kafka.producer["sasl.oauthbearer.extensions"] == "logicalCluster=lkc-1,pool=p-1"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sasl.oauthbearer.token.endpoint.url": None}, "needs sasl.oauthbearer.token.endpoint"),
        ({"sasl.oauthbearer.token.endpoint.url": "file:///token"}, "must be a URL"),
        ({"sasl.jaas.config": f"{OAUTH} clientId=a;"}, "needs sasl.oauthbearer.client.secret"),
        ({"sasl.jaas.config": f"{OAUTH} hunter2=a;"}, "has an option other than clientId"),
        ({"sasl.oauthbearer.client.id": "other"}, "two ways to set one thing"),
        ({"sasl.mechanism": "PLAIN"}, "is for OAUTHBEARER"),
        ({HANDLER: "com.example.Handler"}, "needs Java"),
    ],
)
def test_an_oauth_login_that_cannot_work_is_refused(refusal, change, cause):
    message = refusal(producer=SASL | KAFKAS | change)

    assert cause in message and "hunter2" not in message
