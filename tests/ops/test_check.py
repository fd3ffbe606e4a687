import os
import pty
import subprocess

import pytest

from app.demo.broker import Broker
from app.demo.issuer import Issuer
from app.demo.registry import Registry
from tests.ops.operator import SLUICEGATE, Operator, for_everybody
from tests.support.daemon import unused_port
from tests.support.site import Site


@pytest.fixture(scope="module")
def site():
    """Apart from the topics of other tests, which would all be reported."""
    with Broker() as broker, Registry() as registry, Issuer() as issuer:
        site = Site(broker, registry, issuer)
        site.topic()
        yield site


@pytest.fixture
def check(site, tmp_path):
    def check(sections=None, **options):
        return Operator(tmp_path, site.gateway_file(**sections or {})).check(**options)

    return check


def lines(result, level):
    return [line[9:] for line in result.stdout.splitlines() if line.startswith(f"{level} ")]


def nowhere():
    return f"127.0.0.1:{unused_port()}"


def test_a_sound_setup_passes_even_beside_a_running_gateway(site, check):
    # The running gateway holds its ports, and a check must not need them.
    taken = site.registry.url.removeprefix("http://")
    server = {"metricsAddress": taken, "baseUri": f"http://{taken}/kafka/"}

    result = check({"server": server, "quarantine": for_everybody(site.broker)})

    assert result.returncode == 0
    assert [line.partition(":")[0] for line in lines(result, "ok")] == [
        *("configuration", "registry", "keys", "kafka.admin", "kafka.producer"),
        *("topics", "schemas"),
    ]


def test_every_outage_is_reported_with_its_fix_and_no_secret(site, check):
    registry, keys = nowhere(), nowhere()
    kafka = {
        "producer": {"bootstrap.servers": nowhere()},
        "admin": {"default.api.timeout.ms": 1000},
        "serialization": {
            "schema.registry.url": [site.registry.url, f"http://{registry}"],
            "basic.auth.user.info": "me:hunter2",
        },
    }
    auth = {"publicKeyUrls": [f"http://me:hunter2@{keys}/jwks?key=hunter2"]}

    result = check({"kafka": kafka, "auth": auth})

    assert result.returncode == 1
    first, second, third = lines(result, "problem")
    assert first.startswith(f"registry: http://{registry}:")
    assert second.startswith(f"keys: http://{keys}/jwks: cannot connect")
    assert third.startswith("kafka.producer: Kafka cannot be reached") and "refused" in third
    for setting in ("bootstrap.servers", "kafka.serialization", "auth.publicKeyUrls"):
        assert setting in result.stdout
    assert "hunter2" not in result.stdout


@pytest.mark.parametrize(
    ("sections", "named"),
    [
        ({"server": {"maxRequestSise": 1}}, "maxRequestSise"),
        ({"kafka": {"producer": {"no.such.property": 1}}}, "no.such.property"),
        ({"quarantine": {"enabled": "sometimes"}}, "quarantine.enabled"),
    ],
)
def test_a_wrong_setting_is_named(check, sections, named):
    result = check(sections)

    (problem,) = lines(result, "problem")
    assert result.returncode == 1 and named in problem


def test_the_producers_own_address_is_tried(site, check):
    admin = {"bootstrap.servers": site.broker.bootstrap, "default.api.timeout.ms": 2000}

    result = check({"kafka": {"producer": {"bootstrap.servers": nowhere()}, "admin": admin}})

    (problem,) = lines(result, "problem")
    assert problem.startswith("kafka.producer: Kafka cannot be reached")


def test_topics_that_lack_schemas_are_listed(site, check):
    for name in ("bare", "_internal"):
        site.broker.create_topic(name)
    keyless, plain = site.topic(key=None).name, site.topic(key=None).name

    result = check({"topics": {plain: {"key": "string"}}})

    assert "topics: no value schema, so all posts get 422: bare" in result.stdout
    assert f"no key schema, so posts with a key get 422: {keyless}\n" in result.stdout
    assert "_internal" not in result.stdout


@pytest.mark.parametrize(
    ("claims", "status", "verdict"),
    [
        ({}, 0, "may write project 'radar': user 'u-1', sources 's-1', 's-2'"),
        ({"grant_type": "client_credentials"}, 0, "may write any project, user and source"),
        ({"sub": "u\x1b[2J"}, 0, "user 'u\\x1b[2J'"),
        ({"exp": 1}, 1, "refused with 401: The token has expired"),
        ({"scope": ["SUBJECT.READ"]}, 1, "403: The token lacks the scope MEASUREMENT.CREATE"),
    ],
)
def test_a_token_is_judged_and_never_echoed(site, check, claims, status, verdict):
    token = site.issuer.token(**claims)

    result = check(input=token)

    assert result.returncode == status and verdict in result.stdout
    assert not any(part in result.stdout for part in token.split("."))


def test_a_token_from_another_issuer_is_refused(check):
    result = check(input=Issuer().token())

    assert result.returncode == 1 and "matches no known key" in result.stdout


def test_a_pasted_header_is_read_without_waiting_for_the_end(site, check):
    reading, writing = os.pipe()
    os.write(writing, f"\ufeff\r\nAuthorization: Bearer {site.issuer.token()}\r\n".encode())

    with open(reading) as stdin, open(writing, "w"):
        assert "token: accepted" in check(stdin=stdin).stdout


@pytest.mark.parametrize(("make", "said"), [(pty.openpty, False), (os.pipe, True)])
def test_a_terminal_or_a_silent_pipe_does_not_hang_it(check, make, said):
    first, second = make()

    with open(first, "rb") as stdin, open(second, "wb"):
        result = check(stdin=stdin)

    assert result.returncode == 0
    assert ("token: none came on standard input" in result.stdout) == said


def test_a_closed_standard_input_is_no_token(check):
    result = check(preexec_fn=lambda: os.close(0))

    assert result.returncode == 0 and "token:" not in result.stdout


def test_a_token_given_in_place_of_the_file_is_not_echoed(site):
    token = site.issuer.token()

    result = subprocess.run([SLUICEGATE, "check", token], capture_output=True, text=True)

    assert result.returncode == 2 and "standard input" in result.stderr
    assert token.split(".")[1] not in result.stdout + result.stderr
