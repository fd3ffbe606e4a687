"""Real Keycloak on loopback. The session fixture `keycloak` shares one server for a test run.

Give each test a realm of its own with `keycloak.create_realm(representation)`.
"""

import html
import os
import re
import shutil
import signal
import tarfile
import uuid
from pathlib import Path

import requests

from tests.support.daemon import Daemon, accepts_connections, unused_port
from tests.support.java import LIGHT_JVM, download, run_tool
from tests.support.tools import built_once, require

VERSION = "26.5.6"

_ADMIN = "admin"
_JAVA_OPTIONS = " ".join([*LIGHT_JVM, "-Xms64m", "-Xmx512m", "-Djava.net.preferIPv4Stack=true"])
_START_TIMEOUT_S = 600
_REQUEST_TIMEOUT_S = 120


class Keycloak:
    """A context manager. The server keeps its database and its log in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def __enter__(self) -> "Keycloak":
        built = built_once(f"keycloak-{VERSION}", _build)
        shutil.copytree(built / "database", self._directory / "database")
        self._daemon, self.url = _start(built / "server", self._directory)
        return self

    def __exit__(self, *exception: object) -> None:
        self._daemon.kill()

    def create_realm(self, representation: dict) -> "Realm":
        """Import a RealmRepresentation. By default it is enabled and has a unique name."""
        realm = {"realm": f"test-{uuid.uuid4().hex[:12]}", "enabled": True} | representation
        self.admin("POST", "/realms", json=realm)
        return Realm(self, realm["realm"])

    def admin(self, method: str, path: str, **options) -> requests.Response:
        """Call the admin REST API. The path is what follows `/admin`."""
        login = {
            "grant_type": "password",
            "client_id": "admin-cli",
            "username": _ADMIN,
            "password": _ADMIN,
        }
        token = _call("POST", Realm(self, "master").token_url, data=login).json()["access_token"]
        headers = {"Authorization": f"Bearer {token}"}
        return _call(method, f"{self.url}/admin{path}", headers=headers, **options)


class Realm:
    def __init__(self, server: Keycloak, name: str) -> None:
        self._server = server
        self.name = name
        self.issuer = f"{server.url}/realms/{name}"
        endpoints = f"{self.issuer}/protocol/openid-connect"
        self.authorization_url = f"{endpoints}/auth"
        self.token_url = f"{endpoints}/token"
        self.revocation_url = f"{endpoints}/revoke"
        self.userinfo_url = f"{endpoints}/userinfo"
        self.jwks_url = f"{endpoints}/certs"

    def admin(self, method: str, path: str = "", **options) -> requests.Response:
        """Call the admin REST API. The path is what follows `/admin/realms/<name>`."""
        return self._server.admin(method, f"/realms/{self.name}{path}", **options)

    def token(self, **form: str) -> dict:
        """Post a form to the token endpoint, and return the successful reply."""
        return _call("POST", self.token_url, data=form).json()


def user(name: str, password: str = "password", **more) -> dict:
    """A UserRepresentation that is complete enough to log in with no further questions."""
    return {
        "username": name,
        "enabled": True,
        "email": f"{name}@example.org",
        "emailVerified": True,
        "firstName": name,
        "lastName": "Test",
        "credentials": [{"type": "password", "value": password}],
    } | more


def log_in(authorization_url: str, name: str, password: str = "password") -> str:
    """Fill in the login page as a browser would, and return the URL that it is redirected to."""
    page = _call("GET", authorization_url)
    action = html.unescape(re.search(r'<form[^>]* action="([^"]+)"', page.text)[1])
    # The cookies are marked Secure. Browsers send those to loopback, but requests does not.
    cookies = {cookie.name: cookie.value for cookie in page.cookies}
    form = {"username": name, "password": password}
    return _call("POST", action, data=form, cookies=cookies).headers["Location"]


def _call(method: str, url: str, **options) -> requests.Response:
    with requests.Session() as session:
        session.trust_env = False
        response = session.request(
            method, url, timeout=_REQUEST_TIMEOUT_S, allow_redirects=False, **options
        )
    if not response.ok:
        raise RuntimeError(f"Keycloak answered {response.status_code}: {response.text[:2000]}")
    return response


def _build(directory: Path) -> None:
    """Do the slow steps once: the download, Quarkus's build and the database's migrations."""
    require("java")
    download(f"org.keycloak:keycloak-quarkus-dist:{VERSION}:tar.gz", directory)
    [archive] = directory.glob("*.tar.gz")
    with tarfile.open(archive) as tar:
        tar.extractall(directory, filter="data")
    archive.unlink()
    server = (directory / f"keycloak-{VERSION}").rename(directory / "server")
    command = ["env", f"JAVA_OPTS={_JAVA_OPTIONS}", str(server / "bin" / "kc.sh")]
    run_tool([*command, "build", "--db=dev-file"], timeout_s=_START_TIMEOUT_S)
    daemon, _ = _start(server, directory)
    try:
        # H2 writes everything out only on an orderly shutdown.
        daemon.send_signal(signal.SIGTERM)
        daemon.wait(_START_TIMEOUT_S)
    finally:
        daemon.kill()


def _start(server: Path, directory: Path) -> tuple[Daemon, str]:
    port = unused_port()
    url = f"http://127.0.0.1:{port}"
    options = {
        "http-enabled": "true",
        "http-host": "127.0.0.1",
        "http-port": port,
        "hostname": url,
        "cache": "local",
        "db-url": f"jdbc:h2:file:{directory}/database/keycloak;NON_KEYWORDS=VALUE",
        "bootstrap-admin-username": _ADMIN,
        "bootstrap-admin-password": _ADMIN,
    }
    command = [str(server / "bin" / "kc.sh"), "start", "--optimized"]
    command += [f"--{name}={value}" for name, value in options.items()]
    environment = os.environ | {"JAVA_OPTS": _JAVA_OPTIONS}
    daemon = Daemon(command, directory / "keycloak.log", env=environment)
    try:
        # Keycloak opens its port only when it is ready.
        daemon.wait_until(lambda: accepts_connections(port), timeout_s=_START_TIMEOUT_S)
        _call("GET", f"{url}/realms/master")
    except BaseException:
        daemon.kill()
        raise
    return daemon, url
