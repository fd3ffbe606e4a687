"""Where the store is, who may read it, and what is found in it."""

import errno
import os
import re
import stat
from pathlib import Path

import pytest

from app.tokens import TokenAuth
from tests.tokens.home import AUTHORISE_AGAIN, BAD_CONFIGURATION, dec, enc, refreshing, write_as_dil
from tests.tokens.provider import Answer, Rotating, token

OWN_STORE = {
    "ms.secondary.input": [
        {"path": "store/api", "fields": ["refresh_token"], "category": "authentication"}
    ]
}


def modes(directory):
    paths = [directory, *directory.rglob("*")]
    return {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}


@pytest.mark.parametrize(
    ("changes", "place"),
    [
        ({"writer.file.pathType": "NAMESPACE_TABLE"}, "a/b/api/token.avro"),
        ({"writer.file.path.type": "namespace_table"}, "api/token.avro"),
        ({"writer.file.path": "x/y", "writer.file.name": "t.avro"}, "x/y/t.avro"),
        ({"data.publisher.appendExtractToFinalDir": False}, "token.avro"),
        ({"data.publisher.final.dir": "file://${env:TOKEN_HOME}/store/"}, "api/token.avro"),
    ],
)
def test_the_published_path(home, changes, place):
    home.refresh(home.job({"extract.namespace": "a.b"} | changes))
    assert home.file() == home.root / place


def test_settings_that_would_pile_up_records_are_overridden_with_a_warning(home):
    job = home.job({"writer.file.pathType": None, "data.publisher.replace.final.dir": None})
    write_as_dil(home.leaf / "20240101000000_full" / "part.1.avro", access_token="old")
    write_as_dil(home.leaf / "20240102000000_full" / "part.2.avro", access_token="old")
    home.refresh(job)
    warnings = home.refresh(job, "--force").stderr
    assert "warning: data.publisher.replace.final.dir" in warnings
    assert "warning: writer.file.pathType" in warnings
    assert list(home.leaf.iterdir()) == [home.file()]
    assert home.record()["access_token"] == "access-token-2"


@pytest.mark.parametrize("stranger", ["notes.txt", "other/token.avro"])
def test_a_directory_that_holds_other_things_is_left_alone(home, provider, stranger):
    (home.leaf / stranger).parent.mkdir(parents=True)
    (home.leaf / stranger).write_text("mine")
    home.leaf.chmod(0o755)
    assert Path(stranger).parts[0] in home.fails(BAD_CONFIGURATION, home.job())
    assert (home.leaf / stranger).read_text() == "mine"
    assert stat.S_IMODE(home.leaf.stat().st_mode) == 0o755
    assert provider.requests == []


@pytest.mark.parametrize("umask", [0o000, 0o777])
def test_everything_is_private_from_creation_whatever_the_umask(home, provider, monkeypatch, umask):
    job = home.job(refreshing())
    provider.answers(Rotating())
    before_chmod = []
    chmod = os.chmod

    def spy(target, mode):
        before_chmod.append(os.stat(target).st_mode & 0o077)
        chmod(target, mode)

    monkeypatch.setattr(os, "chmod", spy)
    original = os.umask(umask)
    try:
        TokenAuth(job).token()
    finally:
        os.umask(original)
    assert modes(home.root) == modes(home.state) == {(True, 0o700), (False, 0o600)}
    assert not any(before_chmod)


def test_a_group_may_read_the_token_but_not_the_state(home, provider):
    others = [4242] if os.geteuid() == 0 else os.getgroups()
    group = next((gid for gid in others if gid != os.getegid()), os.getegid())
    changes = {
        "writer.file.permissions": "640",
        "writer.dir.permissions": "0750",
        "data.publisher.permissions": "710",
        "writer.group.name": group,
        "data.publisher.output.dir.group": group,
    }
    home.refresh(home.job(changes))
    found = [path.stat() for path in (home.file(), home.leaf, home.root)]
    assert [(stat.S_IMODE(each.st_mode), each.st_gid) for each in found] == [
        (0o640, group),
        (0o750, group),
        (0o710, group),
    ]
    assert modes(home.state) == {(True, 0o700), (False, 0o600)}

    home.refresh(home.job())
    assert modes(home.leaf) == {(True, 0o700), (False, 0o600)}
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(b"junk"), lambda path: path.chmod(0o644)]
)
def test_a_damaged_store_is_restored_without_a_request(home, provider, damage):
    job = home.job()
    home.refresh(job)
    damage(home.file())
    assert "republished" in home.refresh(job).stdout
    assert home.record()["access_token"] == "access-token-1"
    assert modes(home.leaf) == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize("obstacle", ["store", "store.state"])
def test_an_unusable_store_is_found_before_a_token_is_spent(home, provider, obstacle):
    (home.path / obstacle).write_text("")
    assert obstacle in home.fails(BAD_CONFIGURATION, home.job(refreshing()))
    assert provider.requests == []


def test_state_on_another_mount_is_found_before_a_token_is_spent(home, provider, monkeypatch):
    def across_mounts(source, target):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    monkeypatch.setattr(os, "rename", across_mounts)
    assert "same mount" in home.fails(BAD_CONFIGURATION, home.job(refreshing()))
    assert provider.requests == []


def test_another_user_may_not_take_over_the_state(home, provider, monkeypatch):
    job = home.job()
    home.refresh(job)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert "belongs to another user" in home.fails(BAD_CONFIGURATION, job, "--force")
    assert len(provider.requests) == 1


@pytest.mark.parametrize("changes", [{}, refreshing("long-spent")])
def test_a_job_that_reads_its_own_store_carries_on_where_dil_stopped(home, provider, changes):
    write_as_dil(home.leaf / "part.task_0.avro", refresh_token=enc("refresh-token-0"))
    provider.answers(Rotating())
    job = home.job(OWN_STORE | changes)
    home.refresh(job)
    assert "fresh," in home.refresh(job).stdout
    home.refresh(job, "--force")
    assert home.file().name == "part.task_0.avro"
    assert dec(home.record()["refresh_token"]) == "refresh-token-2"


def test_a_new_token_in_the_job_wins_over_the_dead_one_that_dil_left(home, provider):
    write_as_dil(home.leaf / "part.avro", refresh_token="dead")
    refused = Answer({"error": "invalid_grant"}, 400)
    provider.answers(refused, refused, Rotating("new"))
    home.fails(AUTHORISE_AGAIN, home.job(OWN_STORE | refreshing("old")))
    home.refresh(home.job(OWN_STORE | refreshing("new")))
    assert [request.form["refresh_token"] for request in provider.requests] == [
        "dead",
        "old",
        "new",
    ]


def test_a_job_may_take_parameters_from_another_store(home, provider):
    write_as_dil(home.path / "first" / "part.avro", access_token=enc("outer"), other="x")
    source = {"path": "first", "fields": ["access_token"], "category": "authentication"}
    bearer = {"method": "bearer", "encryption": "none", "token": "{{access_token}}"}
    provider.answers(token())
    home.refresh(home.job({"ms.secondary.input": [source], "ms.authentication": bearer}))
    assert provider.requests[0].headers["Authorization"] == "Bearer outer"
    assert provider.requests[0].form == {"grant_type": "client_credentials"}


@pytest.mark.parametrize(
    "name", ["P-001", "007", "0b5f1c1e-8a52-4d3a-9c1e-5f0d6f1b2a77", "a.b@c.org", "José", "null"]
)
def test_a_participants_id_names_the_store_as_it_is_written(home, name):
    home.refresh(home.job({"extract.table.name": name}))
    assert home.record(name)["access_token"] == "access-token-1"
    assert re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", home.schema()["name"])
