import pytest

from tests.proxy.caller import v3_record
from tests.support.site import pulse

ORIGIN = "https://app.example.org"


@pytest.fixture
def listing(make_caller):
    return make_caller(server={"corsOrigins": [ORIGIN, "capacitor://localhost"]})


def preflight(caller, path, origin):
    headers = {
        "Authorization": None,
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-encoding,content-type",
    }
    return caller.request("OPTIONS", path, content_type=None, headers=headers)


def cors_headers(reply):
    return {name: text for name, text in reply.headers if name.startswith("Access-Control-")}


def test_cors_is_off_by_default(caller):
    assert cors_headers(preflight(caller, "/topics/t", ORIGIN)) == {}


@pytest.mark.parametrize("origin", [ORIGIN, "capacitor://localhost"])
@pytest.mark.parametrize("path", ["/topics/t", "/topics/", "/v3/clusters/c/topics/t/records"])
def test_a_listed_origin_passes_a_preflight_without_a_token(listing, path, origin):
    reply = preflight(listing, path, origin)

    allowed = cors_headers(reply)
    assert reply.status_code == 204
    assert allowed["Access-Control-Allow-Origin"] == origin
    assert (
        allowed["Access-Control-Allow-Headers"] == "authorization, content-encoding, content-type"
    )
    assert "POST" in allowed["Access-Control-Allow-Methods"]
    assert "Access-Control-Allow-Credentials" not in allowed


@pytest.mark.parametrize(
    "origin",
    [f"{ORIGIN}.example.com", f"{ORIGIN}:8443", "https://appxexample.org", ORIGIN[:-1], "null"],
)
def test_a_similar_origin_is_not_allowed(listing, origin):
    assert cors_headers(preflight(listing, "/topics/t", origin)) == {}


def test_a_browser_can_read_successes_refusals_and_streams(listing, topic):
    headers = {"Origin": ORIGIN}

    replies = [
        listing.post(topic, topic.batch(pulse()), headers=headers),
        listing.post(topic, topic.batch(pulse()), headers=headers, exp=1),
        listing.get("/nothing", headers=headers),
        listing.stream(topic, v3_record(), headers=headers),
    ]

    assert [reply.status_code for reply in replies] == [200, 401, 404, 200]
    for reply in replies:
        assert reply.headers["Access-Control-Allow-Origin"] == ORIGIN
        assert "Retry-After" in reply.headers["Access-Control-Expose-Headers"]
        assert reply.headers["Vary"] == "Origin"
