"""No secret is left readable or weakly keyed in silence, and consumers read only the store."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest
import requests

from app.tokens import BadConfiguration, PublishedToken, TryLater
from tests.tokens.home import BAD_CONFIGURATION, KEY, Home, column, dec, derived, refreshing
from tests.tokens.provider import Rotating

ENCRYPTED = {"ms.encryption.fields": ["access_token"]}
SHARED = {
    "writer.file.permissions": "644",
    "writer.dir.permissions": "755",
    "data.publisher.permissions": "755",
}


def test_token_keygen_makes_a_private_key_and_never_overwrites(home):
    path = home.path / "keys" / "new.key"
    assert home.run("token-keygen", path).exit_code == 0
    key = path.read_text()
    assert (len(key), stat.S_IMODE(path.stat().st_mode)) == (44, 0o600)
    assert home.refresh(home.job({"encrypt.key.loc": "keys/new.key"})).stderr == ""

    (link := path.with_name("link")).symlink_to("nowhere")
    for existing in (path, link):
        assert home.run("token-keygen", existing).exit_code == BAD_CONFIGURATION
    assert path.read_text() == key
    assert sorted(path.parent.iterdir()) == [link, path]


@pytest.mark.parametrize(
    "content",
    [
        "-----BEGIN PRIVATE KEY-----\nMIIE\n-----END PRIVATE KEY-----\n",
        f"# the master key of our study\n{KEY}\n",
        f"#production-key-of-our-study\r\n{KEY}\r\n",
        '{\n  "key": "value"\n}\n',
    ],
)
def test_a_key_file_whose_first_line_is_no_key_starts_no_store(home, provider, content):
    home.key_file.write_text(content)
    job = home.job(refreshing())
    assert "anyone can guess" in home.fails(BAD_CONFIGURATION, job)
    for command in ("token-encrypt", "token-import"):
        assert home.run(command, job, input="secret").exit_code == BAD_CONFIGURATION
    assert provider.requests == []


@pytest.mark.parametrize(
    ("content", "warning"),
    [(f"\ufeff{KEY}", "DIL cannot use it"), ("k3y", "short"), ("#9fK2mQx7Lp0vB4nZ8sW\n", None)],
)
def test_a_usable_key_with_a_fault_gets_a_warning(home, content, warning):
    home.key_file.write_text(content, encoding="utf-8")
    said = home.refresh(home.job()).stderr
    assert warning in said if warning else said == ""


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("ms.encrypted.fields", "ms.encryption.fields"),
        ("ms.encrypt.field", "ms.encryption.fields"),
        ("encryption.key.loc", "encrypt.key.loc"),
        ("encrypt.key.location", "encrypt.key.loc"),
        ("encrypt.use.strong.encryption", "encrypt.use.strong.encryptor"),
        ("sluicegate.lifetime.second", "sluicegate.lifetime.seconds"),
    ],
)
def test_a_misspelt_protection_is_refused(home, provider, typed, meant):
    assert f"did you mean {meant}?" in home.fails(BAD_CONFIGURATION, home.job({typed: "x"}))
    assert provider.requests == []


def test_other_misspellings_get_a_warning_and_dils_own_properties_none(home):
    assert "mean ms.output.schema?" in home.refresh(home.job({"ms.output.shema": "[]"})).stderr
    keys = """job.name extract.table.type state.store.fs.uri writer.output.dir writer.staging.dir
        ms.target.schema ms.enable.cleansing source.conn.host writer.encrypt.algorithm
        converter.encrypt.fieldsToEncrypt ms.http.conn.max data.publisher.type task.maxretries"""
    assert home.refresh(home.job(dict.fromkeys(keys.split(), "x"))).stderr == ""


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"writer.file.permissions": "640"},
        {"ms.output.schema": [column("access_token"), column("refresh_token")]},
        {"ms.derived.fields": [derived("copy", "string", "refresh_token")]},
        {"ms.derived.fields": [derived("copy", "string", "{{refresh_token}}")]},
    ],
)
def test_without_a_key_a_shared_store_never_holds_the_refresh_token(home, provider, changes):
    provider.answers(Rotating())
    job = home.job(refreshing() | SHARED | {"encrypt.key.loc": None} | changes)
    assert "refresh token is left out" in home.refresh(job).stderr
    home.refresh(job, "--force")
    assert home.record()["access_token"] == "access-token-2"
    assert "refresh-token" not in repr(home.record())


@pytest.mark.parametrize("mode", [0o644, 0o640])
def test_a_store_and_a_key_that_all_can_read_get_a_warning(home, mode):
    home.key_file.chmod(mode)
    assert ("every user can read" in home.refresh(home.job(SHARED)).stderr) == (mode == 0o644)


def test_the_reader_follows_the_store_and_sends_nothing(home, provider, clock):
    reader = PublishedToken(home.leaf, key_file=home.key_file)
    with pytest.raises(TryLater, match="no token is published"):
        reader.token()
    job = home.job(ENCRYPTED)
    for number in (1, 2):
        home.refresh(job, "--force")
        prepared = requests.Request("GET", provider.url, auth=reader).prepare()
        assert prepared.headers["Authorization"] == f"Bearer access-token-{number}"
    with pytest.raises(BadConfiguration, match="key_file: is required"):
        PublishedToken(home.leaf).token()
    clock.seconds = 3601
    with pytest.raises(TryLater, match="expired"):
        reader.token()
    assert len(provider.requests) == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
def test_another_user_reads_the_token_with_no_right_to_the_state(provider, request):
    # pytest's own directories are private.
    home = Home(Path(tempfile.mkdtemp()), provider.url)
    request.addfinalizer(lambda: shutil.rmtree(home.path))
    home.path.chmod(0o755)
    home.key_file.chmod(0o644)
    home.refresh(home.job(ENCRYPTED | SHARED), home.job({"extract.table.name": "own"}, "own.pull"))
    reader = PublishedToken(home.leaf, key_file=home.key_file)
    reader.token()
    os.seteuid(65534)
    try:
        assert reader.token().startswith("access-token-")
        assert not os.access(home.state, os.R_OK, effective_ids=True)
        with pytest.raises(BadConfiguration, match="Permission denied"):
            PublishedToken(home.root / "own").token()
    finally:
        os.seteuid(0)


@pytest.mark.parametrize(
    ("changes", "is_there"),
    [
        ({}, False),
        ({"ms.encryption.fields": ["access_token", "refresh_token"]}, True),
        ({"ms.output.schema": [column("access_token"), column("refresh_token")]}, True),
    ],
)
def test_with_a_key_a_shared_store_holds_the_refresh_token_only_if_the_job_names_it(
    home, provider, changes, is_there
):
    provider.answers(Rotating())
    home.refresh(home.job(refreshing() | {"writer.file.permissions": "640"} | changes))
    stored = home.record()["refresh_token"]
    assert (stored and dec(stored)) == ("refresh-token-1" if is_there else "")


@pytest.mark.parametrize(("before", "after"), [(0o700, 0o750), (0o710, 0o750), (0o711, 0o711)])
def test_a_root_that_exists_is_opened_to_the_group_and_to_nobody_else(home, before, after):
    home.refresh(home.job())
    home.root.chmod(before)
    home.refresh(home.job(SHARED))
    assert stat.S_IMODE(home.root.stat().st_mode) == after
    assert stat.S_IMODE(home.path.stat().st_mode) == 0o700
