"""The life of a grant against real Keycloak, where a refresh token works only once."""

import base64
import re
from pathlib import Path

import pytest
import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from app.tokens import PublishedToken
from app.tokens.oauth.authorization import start_login
from tests.support.browser import chromium
from tests.support.gateway import wait_for
from tests.support.keycloak import log_in, user
from tests.support.shared import ROOT
from tests.tokens.home import AUTHORISE_AGAIN, BAD_CONFIGURATION, dec, parameters, pem, start_flask

SECRET = "a+secret/of=ours"
SIGNING_KEY = rsa.generate_private_key(65537, 2048)


@pytest.fixture(scope="module")
def realm(keycloak):
    public_key = SIGNING_KEY.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    clients = [
        {
            "clientId": "my-study",
            "secret": SECRET,
            "redirectUris": ["http://127.0.0.1/callback"],
            "serviceAccountsEnabled": True,
            "attributes": {"pkce.code.challenge.method": "S256"},
        },
        {
            "clientId": "signer",
            "clientAuthenticatorType": "client-jwt",
            "serviceAccountsEnabled": True,
            "attributes": {"jwt.credential.public.key": base64.b64encode(public_key).decode()},
        },
    ]
    users = [user(name, realmRoles=["offline_access"]) for name in ("ana", "ben")]
    return keycloak.create_realm(
        {"revokeRefreshToken": True, "refreshTokenMaxReuse": 0, "clients": clients, "users": users}
    )


@pytest.fixture
def jobs(home, realm):
    """The files of the manual's first section, with only the provider's addresses changed."""
    manual = (ROOT / "docs" / "guides" / "token-job.md").read_text("utf-8")
    (directory := home.path / "jobs").mkdir()
    home.key_file.unlink()
    assert home.run("token-keygen", home.key_file).exit_code == 0
    secret = home.run("token-encrypt", "--key-file", home.key_file, input=SECRET).stdout.strip()
    for name, text in re.findall(r"(?s)```properties\n# jobs/(\S+)\n(.*?)```", manual):
        text = text.replace("https://login.example.com/oauth2", realm.token_url.rpartition("/")[0])
        (directory / name).write_text(text.replace("ENC(..)", secret))
    assert "example.com" not in (directory / "wearable.inc").read_text()
    return directory


def job_for(jobs, name):
    (jobs / f"{name}.pull").write_text((jobs / "ana.pull").read_text().replace("ana", name))
    return jobs / f"{name}.pull"


def call(method, url, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, timeout=120, **options)


def authorize(job, name, *, paste):
    options = ["--paste"] if paste else []
    with start_flask("token-authorize", job, *options, stdin=-1) as run:
        redirect = log_in(run.stdout.readline().strip(), name)
        if not paste:
            assert call("GET", redirect).ok
        output = run.communicate(redirect + "\n", timeout=120)
    assert run.returncode == 0, output


@pytest.fixture
def who(home, realm):
    """Whose account Keycloak says that a store's token opens."""

    def who(name):
        auth = PublishedToken(home.root / name, key_file=home.key_file)
        return call("GET", realm.userinfo_url, auth=auth).json()["preferred_username"]

    return who


@pytest.fixture
def browser(tmp_path):
    with chromium(tmp_path) as browser:
        yield browser


@pytest.mark.parametrize("prompt", ["?prompt=login", ""], ids=["as in the guide", "no prompt"])
def test_two_participants_one_after_the_other_in_one_browser(
    home, provider, realm, jobs, who, browser, prompt
):
    def shows(selector):
        wait_for(lambda: browser.texts(selector), f"the page to show {selector}", 120)
        return browser.find(selector)

    def log_in_as(name):
        shows("input#username").send_keys(name)
        browser.find("#password").send_keys("password\n")

    def enrol(job, at_the_browser):
        with start_flask("token-authorize", job) as run:
            try:
                browser.open(run.stdout.readline().strip())
                at_the_browser()
                return *run.communicate(timeout=120), run.returncode
            finally:
                run.kill()

    first, second, template = job_for(jobs, "P-001"), job_for(jobs, "007"), jobs / "wearable.inc"
    template.write_text(template.read_text().replace("?prompt=login", prompt))
    # Ana has visited the provider before, and so stays logged in after her enrolment.
    browser.open(start_login(realm.authorization_url, "my-study", "", f"{home.url}/callback").url)
    log_in_as("ana")
    wait_for(lambda: provider.requests, "Ana's visit", 120)

    said, _, code = enrol(first, lambda: prompt and shows("#password").send_keys("password\n"))
    assert code == 0
    assert re.search(r"account \S+ \(ana\); scopes: .*offline_access", said)

    if prompt:
        said, warned, code = enrol(
            second, lambda: (shows("#reset-login").click(), log_in_as("ben"))
        )
    else:
        _, refusal, code = enrol(second, lambda: None)
        assert code == AUTHORISE_AGAIN
        assert f"(ana) belongs to {first}" in refusal
        assert not (home.root / "007").exists()
        browser.reset()
        said, warned, code = enrol(second, lambda: log_in_as("ben"))
    assert (code, "(ben)" in said, "warning" in warned) == (0, True, False)

    home.refresh(first, second, "--force")
    assert (who("P-001"), who("007")) == ("ana", "ben")
    assert home.run("token-revoke", first).exit_code == 0
    assert home.status(first, second, "--unused") == []
    home.refresh(second, "--force")
    assert who("007") == "ben"


def test_a_participant_from_enrolment_to_withdrawal(home, realm, jobs, who):
    def refresh_token(name):
        return dec(home.record(name)["refresh_token"], home.key_file.read_text().strip())

    def use(token):
        form = {"grant_type": "refresh_token", "client_id": "my-study", "client_secret": SECRET}
        return call("POST", realm.token_url, data=form | {"refresh_token": token}).json()

    authorize(jobs / "ana.pull", "ana", paste=False)
    authorize(job_for(jobs, "ben"), "ben", paste=True)
    assert (who("ana"), who("ben")) == ("ana", "ben")
    assert home.refresh(jobs).stdout.endswith("2 fresh\n")

    restore, first = home.back_up(home.state), refresh_token("ana")
    home.refresh_in_turn(jobs, jobs)
    assert refresh_token("ana") != first
    restore()
    home.refresh(jobs)
    home.refresh(jobs, "--force")

    assert "the old key can go" in home.run("token-rekey", jobs).stdout
    Path(f"{home.key_file}.1").unlink()
    assert who("ana") == "ana"
    spent_by_ben = refresh_token("ben")
    home.refresh(jobs, "--force")

    last = refresh_token("ana")
    assert home.run("token-revoke", jobs / "ana.pull").exit_code == 0
    assert use(last)["error"] == "invalid_grant"
    assert not (home.root / "ana").exists()
    assert len(list(home.state.glob("*/*.json"))) == 2

    # Reuse detection was on all along: Ben's spent token is refused.
    assert who("ben") == "ben"
    assert use(spent_by_ben)["error"] == "invalid_grant"
    use(refresh_token("ben"))
    home.fails(AUTHORISE_AGAIN, jobs / "ben.pull", "--force")
    authorize(jobs / "ben.pull", "ben", paste=True)
    assert who("ben") == "ben"


def test_keycloak_takes_private_key_jwt_for_tokens_and_for_revocation(home, realm):
    (home.path / "signing.pem").write_text(pem(SIGNING_KEY))
    job = home.job(
        {
            "ms.source.uri": realm.token_url,
            "ms.parameters": parameters(grant_type="client_credentials", client_id="signer"),
            "sluicegate.client.auth.method": "private_key_jwt",
            "sluicegate.jwt.key.loc": "signing.pem",
            "sluicegate.revocation.uri": realm.revocation_url,
        }
    )
    home.refresh_in_turn(job, job)
    assert "revoked 1 token" in home.run("token-revoke", job).stdout


def test_keycloak_needs_basic_credentials_form_encoded(home, realm):
    basic = {
        "ms.source.uri": realm.token_url,
        "ms.authentication": {"method": "basic", "encryption": "base64"},
        "source.conn.username": "my-study",
        "source.conn.password": SECRET,
    }
    assert "sluicegate.basic.encoding=form" in home.fails(BAD_CONFIGURATION, home.job(basic))
    home.refresh(home.job(basic | {"sluicegate.basic.encoding": "form"}))
