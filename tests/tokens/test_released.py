"""State and stores that versions 0.1.0 and 0.2.0 really made open whole."""

import dataclasses
import re
import shutil
import tarfile
import time

import pytest

from app.tokens import PublishedToken
from app.tokens.grants import exchange, revocation_request
from tests.tokens.home import BAD_CONFIGURATION, Home, dec, enc, write_as_dil
from tests.tokens.provider import Accounts, token
from tests.tokens.released.make import ARCHIVES, PARTICIPANTS, PORT, ROTATIONS, STUDY, participant
from tests.tokens.study import at, revoked

only_first = pytest.mark.parametrize("version", ["0.1.0"])
only_second = pytest.mark.parametrize("version", ["0.2.0"])


@pytest.fixture(params=ARCHIVES)
def version(request):
    return request.param


@pytest.fixture(autouse=True)
def accounts(home, provider, clock, monkeypatch, version):
    """Unpack the archive a minute after it was made, with the provider as it was left."""
    with tarfile.open(ARCHIVES[version]) as archive:
        archive.extractall(home.path, filter="tar", numeric_owner=False, members=_owned(archive))
    clock.seconds = (home.path / "service.pull").stat().st_mtime + 60 - time.time()
    accounts = Accounts()
    accounts.live.update(ROTATIONS)
    provider.answers(lambda sent: token(2) if "scope" in sent.form else accounts(sent))
    send = exchange.send

    def to_our_port(request, timeouts):
        url = request.url.replace(f"http://127.0.0.1:{PORT}", provider.url)
        return send(dataclasses.replace(request, url=url), timeouts)

    monkeypatch.setattr(exchange, "send", to_our_port)
    monkeypatch.setattr(revocation_request, "send", to_our_port)
    yield accounts
    assert accounts.lost == set()


def _owned(archive):
    return [member.replace(uid=None, gid=None, uname=None, gname=None) for member in archive]


def get(home, name, *options):
    result = home.run("token-get", home.path / f"{name}.pull", *options)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def test_every_token_is_served_without_a_request_and_every_grant_goes_on(home, provider):
    states = {row["job"].rpartition("/")[2]: row["token"] for row in home.status(home.path)}
    assert list(states.values()) == ["valid"] * 8
    assert home.status(home.path, "--unused") == []
    reader = PublishedToken(home.root / "ana", key_file=home.key_file)
    assert reader.token() == "access-ana-3"

    for name, count in ROTATIONS.items():
        assert get(home, name) == f"access-{name}-{count}"
    assert get(home, "service") == "access-token-1"
    assert provider.requests == []

    for more in (1, 2):
        home.refresh(home.path, "--force")
        for name, count in ROTATIONS.items():
            assert get(home, name) == f"access-{name}-{count + more}"
    assert dec(home.record("finn")["refresh_token"], strong=True) == "refresh-finn-4"
    assert home.status(home.path, "--unused") == []


def test_every_grant_goes_on_when_the_first_run_is_due(home, accounts, clock):
    clock.seconds += 86400
    home.refresh(home.path)
    assert accounts.live == {name: count + 1 for name, count in ROTATIONS.items()}


@pytest.mark.parametrize("restored", ["store", "store.state"])
def test_an_older_backup_of_the_state_or_the_store_loses_nothing(home, restored):
    shutil.rmtree(home.path / restored)
    (home.path / restored.replace("store", "backup")).rename(home.path / restored)
    assert get(home, "ana", "--force") == "access-ana-4"


def test_an_older_backup_of_the_state_loses_nothing_after_the_upgrade(home):
    get(home, "ana", "--force")
    shutil.rmtree(home.state)
    (home.path / "backup.state").rename(home.state)
    assert get(home, "ana", "--force") == "access-ana-5"


def test_a_run_of_dil_before_the_upgrade_wins(home, accounts):
    shutil.rmtree(home.root / "ana")
    accounts.live["ana"] += 1
    write_as_dil(home.root / "ana/part.avro", refresh_token=enc("refresh-ana-4"))
    assert get(home, "ana") == "access-ana-5"


@pytest.mark.parametrize("name", ROTATIONS)
@pytest.mark.parametrize("lost", ["store", "store.state/grants", "store.state/stores"])
def test_any_one_part_may_have_been_lost(home, name, lost):
    shutil.rmtree(home.path / lost)
    assert get(home, name, "--force") == f"access-{name}-{ROTATIONS[name] + 1}"


@only_first
def test_all_state_moves_to_one_salt_so_that_later_runs_derive_one_key(home):
    def salts():
        files = home.state.glob("*/*.json")
        return {path.read_text().split('"salt":"')[1].split('"')[0] for path in files} - {""}

    assert len(salts()) > 5
    home.refresh(home.path)
    assert len(salts()) == 1


@only_first
def test_a_store_under_a_pem_header_opens_with_a_warning_and_takes_a_new_key(home):
    job = home.path / "gus.pull"
    assert "is a PEM header" in home.refresh(job).stderr
    assert home.run("token-rekey", job).exit_code == 0
    (home.path / "pem.key.1").unlink()
    assert home.refresh(job, "--force").stderr == ""
    new_key = (home.path / "pem.key").read_text().strip()
    assert dec(home.record("gus")["refresh_token"], new_key) == "refresh-gus-2"


def test_rekeying_may_be_the_first_thing_done(home, accounts):
    jobs = [path for path in home.path.glob("*.pull") if path.stem != "ben"]
    assert home.run("token-rekey", *jobs).exit_code == 0
    for old in home.path.glob("*.key.1"):
        old.unlink()
    home.refresh(home.path, "--force")
    assert accounts.live == {name: count + 1 for name, count in ROTATIONS.items()}


@pytest.mark.parametrize("has_run", [False, True])
def test_an_old_grant_is_not_sent_to_a_provider_that_the_job_names_later(home, elsewhere, has_run):
    job = home.path / "ana.pull"
    if has_run:
        home.refresh(job)
    job.write_text(job.read_text().replace(f"http://127.0.0.1:{PORT}", elsewhere.url))
    assert "ms.source.uri" in home.fails(BAD_CONFIGURATION, job, *["--force"] * has_run)
    assert elsewhere.requests == []


def test_a_job_that_changed_before_the_upgrade_needs_force_once(home, clock):
    job = home.path / "ana.pull"
    job.write_text(job.read_text().replace("/token", "/v2/token"))
    assert "token-refresh --force once" in home.fails(BAD_CONFIGURATION, job)
    assert get(home, "ana", "--force") == "access-ana-4"
    clock.seconds += 86400
    assert get(home, "ana") == "access-ana-5"


@pytest.fixture
def study(home, provider):
    """The participants that 0.2.0 enrolled."""
    accounts = Accounts("new")
    accounts.live.update(PARTICIPANTS)
    provider.answers(
        lambda sent: b"" if sent.target == "/revoke" else accounts(sent) | {"user_id": "HANA"}
    )
    return Home(home.path / STUDY, f"http://127.0.0.1:{PORT}")


@only_second
def test_enrolled_participants_show_their_accounts_and_scopes_and_go_on(study):
    rows = [
        (row["token"], row["account"], row["missing_scopes"]) for row in study.status(study.path)
    ]
    assert rows == [
        ("valid", "HANA", ["steps"]),
        ("valid", "IVO", ["steps"]),
        ("refused", "KIM", ["steps"]),
    ]
    refused = study.run("token-import", participant(study, "new"), input="refresh-new-0")
    assert re.search(r"account HANA belongs to \S+/hana.pull", refused.stderr)
    assert get(study, "hana", "--force") == "access-hana-3"


@only_second
def test_an_old_unused_grant_is_sent_on_evidence_or_on_the_operators_word(
    study, provider, elsewhere
):
    unused = study.status(study.path, "--unused")
    grants = {row["last_jobs"][0].rpartition("/")[2]: row["grant"] for row in unused}
    wrong, right = participant(study, "other", at(elsewhere)), study.path / "hana.pull"

    def revoke(name, *more):
        return study.run("token-revoke", "--grant", grants[f"{name}.pull"], *more).exit_code

    assert (revoke("jo", wrong), revoke("ivo", wrong), elsewhere.requests) == (78, 78, [])
    assert (revoke("jo", right), revoke("ivo", right), revoke("ivo", right, "--force")) == (
        0,
        78,
        0,
    )
    assert revoked(provider) == ["refresh-jo-1", "refresh-ivan-1"]
