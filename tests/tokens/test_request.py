"""What goes over the wire, and which replies count."""

import base64
import datetime
import gzip
import ipaddress
import json
import ssl

import pytest
import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from app.tokens.errors import BadConfiguration
from app.tokens.job import load_job
from app.tokens.oauth.transport import MAX_REPLY_BYTES
from tests.tokens.home import BAD_CONFIGURATION, TRY_LATER, enc, parameters, refreshing
from tests.tokens.provider import HANG_UP, Answer, Provider, token


@pytest.fixture
def sent(home, provider):
    def sent(changes):
        home.refresh(home.job(changes), "--force")
        return provider.requests[-1]

    return sent


def test_form_values_keep_their_order_and_their_text(sent):
    definitions = [
        {"name": "z", "value": "first"},
        {"name": "text", "value": "a&b=c d+é"},
        {"name": "list", "type": "LIST", "value": ["full", "incremental"]},
        {"name": "none"},
        {"name": "flag", "type": "primitive", "value": False},
        {"name": "z", "value": 0},
    ]
    headers = {"content-type": "Application/X-WWW-Form-Urlencoded; charset=UTF-8"}
    request = sent({"ms.parameters": definitions, "ms.http.request.headers": headers})
    assert request.body == b"z=0&text=a%26b%3Dc+d%2B%C3%A9&list=full&none=&flag=false"


def test_any_other_content_type_sends_json(sent):
    definitions = [
        {"name": "tmpSecret", "value": enc('q"{{x}}')},
        {"name": "tmpUnreferenced", "value": "kept"},
        {"name": "n", "type": "primitive", "value": 1},
        {"name": "list", "type": "jsonarray", "value": [1, "{{n}}"]},
        {"name": "auth", "type": "object", "value": parameters(secret="<{{tmpSecret}}>")},
    ]
    request = sent({"ms.parameters": definitions, "ms.http.request.headers": None})
    assert request.headers["Content-Type"].startswith("text/plain")
    assert json.loads(request.body) == {
        "tmpUnreferenced": "kept",
        "n": 1,
        "list": [1, "1"],
        "auth": {"secret": '<q"{{x}}>'},
    }


@pytest.mark.parametrize(
    ("method", "verb", "target", "body"),
    [
        ("GET", "GET", "/a%2Fb+c?v=1&q=x%26y", b""),
        ("GET_XE", "GET", "/a/b%20c?v=1&q=x%26y", b""),
        ("DELETE", "DELETE", "/a%2Fb+c?v=1", b""),
        ("PUT", "PUT", "/a%2Fb+c?v=1", b"q=x%26y&tmp=t"),
    ],
)
def test_each_method_places_the_parameters(sent, provider, method, verb, target, body):
    request = sent(
        {
            "ms.http.request.method": method,
            "ms.source.uri": provider.url + "/{{path}}?v=1",
            "ms.parameters": parameters(path="a/b c", q="x&y", tmp="t"),
        }
    )
    assert (request.method, request.target, request.body) == (verb, target, body)


def test_every_header_takes_its_variable_out_of_the_body(sent):
    headers = {"client_id": "{{id}}", "X-API-Key": enc("key {{key}}"), "X-As-Is": "Bearer ENC(x)"}
    values = parameters(id="a b", key="k", rest="r")
    request = sent({"ms.http.request.headers": headers, "ms.parameters": values})
    assert {"client_id": "a b", "X-API-Key": "key k", "X-As-Is": "Bearer ENC(x)"}.items() <= dict(
        request.headers
    ).items()
    assert json.loads(request.body) == {"rest": "r"}


@pytest.mark.parametrize(
    ("settings", "header", "value"),
    [
        ({"method": "Basic", "encryption": "base64"}, "Authorization", None),
        ({"method": "bearer", "token": enc("t")}, "Authorization", "Bearer t"),
        ({"method": "oauth", "token": "{{grant_type}}"}, "Authorization", "OAuth g"),
        ({"method": "custom", "token": "t", "header": "X-Key"}, "X-Key", "t"),
    ],
)
def test_authentication_wins_over_the_headers_and_netrc(
    sent, home, monkeypatch, settings, header, value
):
    (home.path / "netrc").write_text("machine 127.0.0.1 login other password other")
    monkeypatch.setenv("NETRC", str(home.path / "netrc"))
    request = sent(
        {
            "ms.authentication": {"encryption": "none"} | settings,
            "ms.http.request.headers": {header.lower(): "overridden"},
            "ms.parameters": parameters(grant_type="g"),
            "source.conn.username": "ü+ser",
            "source.conn.password": "密 %",
        }
    )
    raw_utf8 = "Basic " + base64.b64encode("ü+ser:密 %".encode()).decode()
    assert request.headers.get_all(header) == [value or raw_utf8]


@pytest.mark.parametrize(
    "uri",
    [
        "http://login.invalid/",
        "http://127.0.0.1.invalid/",
        "http://login.invalid\\@127.0.0.1/",
        "ftp://127.0.0.1/",
    ],
)
def test_plain_http_is_for_loopback_only(home, uri):
    with pytest.raises(BadConfiguration, match="https://"):
        load_job(home.job({"ms.source.uri": uri}))


def test_plain_http_avoids_the_environments_proxy(sent, provider, monkeypatch):
    monkeypatch.setenv("http_proxy", provider.url)
    monkeypatch.delenv("no_proxy", raising=False)
    assert sent({}).target == "/token"


@pytest.fixture
def secure(home):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=provider")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (home.path / "tls.pem").write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(home.path / "tls.pem")
    endpoint = Provider(context)
    yield endpoint
    endpoint.close()


def test_https_verifies_the_certificate_and_ignores_netrc(home, secure, monkeypatch):
    job = home.job({"ms.source.uri": secure.url})
    assert "certificate" in home.fails(BAD_CONFIGURATION, job)
    assert secure.requests == []

    (home.path / "netrc").write_text("machine 127.0.0.1 login other password other")
    monkeypatch.setenv("NETRC", str(home.path / "netrc"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(home.path / "tls.pem"))
    home.refresh(job)
    assert "Authorization" not in secure.requests[0].headers


def test_a_redirect_is_not_followed(home, provider):
    provider.answers(Answer(b"", 307, {"Location": f"{provider.url}/elsewhere"}), token())
    assert "redirects are not followed" in home.fails(BAD_CONFIGURATION, home.job())
    assert len(provider.requests) == 1


def test_the_callers_own_connection_error_does_not_make_a_retry_look_safe(home, provider):
    provider.answers(HANG_UP)
    try:
        raise urllib3.exceptions.ConnectTimeoutError
    except urllib3.exceptions.ConnectTimeoutError:
        assert "outcome unknown" in home.fails(TRY_LATER, home.job(refreshing()))


BOMB = Answer(gzip.compress(b" " * 20 * MAX_REPLY_BYTES), headers={"Content-Encoding": "gzip"})


@pytest.mark.parametrize(
    ("answer", "code", "cause"),
    [
        ({"error": "nope", "access_token": "x"}, BAD_CONFIGURATION, "nope"),
        (
            {"error": {"type": "OAuthException", "message": "No"}},
            BAD_CONFIGURATION,
            "Exception: No",
        ),
        ({"access_token": ""}, BAD_CONFIGURATION, "has no access_token"),
        ({"access_token": "a\r\nb"}, BAD_CONFIGURATION, "one line"),
        ([token(), token()], BAD_CONFIGURATION, "exactly one object"),
        (Answer(b"", 204), BAD_CONFIGURATION, "ms.http.statuses"),
        (Answer(token(), headers={"Content-Type": "a/b"}), BAD_CONFIGURATION, "response.type"),
        (Answer(b"", 401), BAD_CONFIGURATION, "HTTP 401"),
        (b"[" * 200_000, TRY_LATER, "nested deeper"),
        (b'{"access_token": "\xff"}', TRY_LATER, "character.set"),
        (BOMB, TRY_LATER, "larger than"),
        (Answer(token(), headers={"Content-Length": 999}), TRY_LATER, "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_reply_without_a_usable_token_leaves_the_last_good_one(
    home, provider, answer, code, cause
):
    job = home.job()
    home.refresh(job)
    good = home.file().read_bytes()
    provider.answers(answer)
    assert cause in home.fails(code, job, "--force")
    assert home.file().read_bytes() == good
    assert home.run("token-get", job).stdout == "access-token-1\n"


def test_the_job_may_name_other_statuses_media_types_and_encodings(home, provider):
    body = '{"data": [[{"access_token": "t", "name": "é"}]], "error": null}'.encode("latin-1")
    job = home.job(
        {
            "ms.http.statuses": {"success": [203]},
            "ms.http.status.reasons": {"error": ["Stale"]},
            "ms.http.response.type": {"Content-Type": "text/plain"},
            "ms.source.data.character.set": "ISO-8859-1",
            "ms.data.field": "data.0",
        }
    )
    plain = {"Content-Type": "text/plain; charset=utf-8"}
    provider.answers(Answer(body, 203, plain), Answer(body, 203, plain, "Stale"), Answer(body))
    home.refresh(job)
    assert home.record() == {"access_token": "t", "name": "é"}
    home.fails(BAD_CONFIGURATION, job)
    home.fails(BAD_CONFIGURATION, job)


def test_a_providers_words_are_shown_without_secrets_or_control_characters(home, provider):
    def echo(request):
        said = f"{request.body.decode()} {request.headers['Authorization']} {request.target}"
        said += " p@ss word begins refresh-tok\n\x1b[2J unknown0123456789abcdefghijkl end"
        return Answer({"error": "invalid_client", "error_description": said}, 401)

    provider.answers(echo)
    changes = {
        "ms.source.uri": f"{provider.url}/?key=k3y",
        "ms.authentication": {"method": "basic", "encryption": "base64"},
        "source.conn.password": "pw",
    }
    line = home.fails(BAD_CONFIGURATION, home.job(refreshing(secret="p@ss word") | changes))
    assert (
        "invalid_client: grant_type=refresh_token&refresh_token=***&secret=*** *** /?key=*** *** "
        "begins *** \\x1b[2J *** end;"
    ) in line
