"""What the gateway takes from its environment for its own requests."""

import ssl

import pytest
import requests

from tests.auth.test_registry_login import AUTHORITY, PEM, Server, _issue
from tests.support.gateway import Gateway
from tests.support.services import Issuer
from tests.support.site import Site, pulse


class IssuerWithTls(Server):
    def __init__(self, issuer, certificate):
        super(Server, self).__init__()
        self.answer, self.token = issuer.answer, issuer.token
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate)


@pytest.mark.parametrize(("trusted", "status"), [("ca.pem", 200), ("", 503)])
def test_a_key_url_is_trusted_by_ssl_cert_file_and_the_registry_skips_the_proxy(
    site, topic, tmp_path, trusted, status
):
    (tmp_path / "ca.pem").write_bytes(AUTHORITY.certificate.public_bytes(PEM))
    (tmp_path / "server.pem").write_bytes(_issue("portal", AUTHORITY).pem())
    with IssuerWithTls(Issuer(), tmp_path / "server.pem") as issuer, Issuer() as proxy:
        own = Site(site.broker, site.registry, issuer)
        env = dict.fromkeys(["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "no_proxy", "NO_PROXY"], "")
        env |= dict.fromkeys(["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"], "")
        # The stand-in for a proxy answers 404, so a look-up that went there would fail the post.
        env |= {"SSL_CERT_FILE": trusted and str(tmp_path / trusted), "http_proxy": proxy.url}
        with Gateway(tmp_path, own.gateway_file(), env=env) as gateway:
            url = f"{gateway.url}/topics/{topic.name}"
            reply = requests.post(url, json=topic.batch(pulse()), headers=own.headers())
    assert reply.status_code == status
