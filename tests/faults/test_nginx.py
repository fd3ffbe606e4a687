"""How the shipped nginx chooses a gateway. The gateways are stand-ins that say who they are."""

import re
import socket
import time
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest
import requests
import yaml
from werkzeug import Response

from tests.faults.server import Server
from tests.support.nginx import SHIPPED_CONFIGURATION, Nginx

pytestmark = pytest.mark.external

TOKENS = [f"token-{number}" for number in range(60)]


@pytest.fixture
def proxy(tmp_path):
    seen = []

    def answer(number, request):
        seen.append(request.get_data())
        time.sleep(float(request.args.get("wait", 0)))
        if "hang_up" in request.args:
            request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return Response(str(number), int(request.args.get("status", 200)))

    def post(headers, **query):
        url = f"{nginx.url}/kafka/topics/t"
        return requests.post(url, b"batch", headers=headers, params=query, timeout=30)

    with ExitStack() as stack:
        gateways = [stack.enter_context(Server(partial(answer, number))) for number in range(3)]
        nginx = stack.enter_context(Nginx(tmp_path, [gateway.port for gateway in gateways]))
        yield SimpleNamespace(post=post, gateways=gateways, seen=seen)


def in_header(token):
    return {"Authorization": f"Bearer {token}"}


def in_cookie(token):
    return {"Cookie": f"other={time.monotonic()}; authorizationBearer={token}"}


def routes(proxy, carry=in_header):
    return {token: int(proxy.post(carry(token)).text) for token in TOKENS}


@pytest.mark.parametrize("carry", [in_header, in_cookie])
def test_one_token_always_reaches_one_gateway(proxy, carry):
    first = routes(proxy, carry)
    assert set(first.values()) == {0, 1, 2}
    # One request in between would shift every token of a proxy that merely rotates.
    proxy.post({})
    assert routes(proxy, carry) == first


def test_requests_with_no_token_are_spread(proxy):
    assert {proxy.post({}).text for _ in range(30)} == {"0", "1", "2"}


def test_only_the_tokens_of_a_gateway_that_is_down_move_and_they_return(proxy):
    before = routes(proxy)
    proxy.gateways[0].__exit__()
    during = routes(proxy)
    assert {token for token in TOKENS if during[token] != before[token]} == {
        token for token in TOKENS if before[token] == 0
    }
    assert routes(proxy) == during
    proxy.gateways[0].__enter__()
    assert routes(proxy) == before


@pytest.mark.parametrize(
    ("query", "status"), [({"hang_up": 1}, 502), ({"status": 503}, 503), ({"status": 504}, 504)]
)
def test_a_post_that_a_gateway_has_seen_is_not_sent_again(proxy, query, status):
    assert proxy.post(in_header("token"), **query).status_code == status
    assert proxy.seen == [b"batch"]


def test_with_every_gateway_down_nginx_says_when_to_try_again(proxy):
    for gateway in proxy.gateways:
        gateway.__exit__()
    reply = proxy.post(in_header("token"))
    assert (reply.status_code, reply.headers["Retry-After"]) == (502, "1")


def test_a_reply_just_after_the_gateways_deadline_is_passed_on(proxy):
    assert proxy.post(in_header("token"), wait=9.3).status_code == 200


def test_the_ingress_hashes_what_nginx_does():
    values = yaml.safe_load(SHIPPED_CONFIGURATION.with_name("helm-values.yml").read_text())
    key = values["ingress"]["annotations"]["nginx.ingress.kubernetes.io/upstream-hash-by"]
    assert re.findall(r"^ *hash (.*);", SHIPPED_CONFIGURATION.read_text(), re.MULTILINE) == [key]
