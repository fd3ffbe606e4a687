"""Restored backups, deleted files, runs of DIL, codes and dead grants."""

import os
import shutil
import time

import pytest

from app.tokens import AuthoriseAgain, PublishedToken
from tests.tokens.home import (
    AUTHORISE_AGAIN,
    BAD_CONFIGURATION,
    TRY_LATER,
    column,
    dec,
    enc,
    parameters,
    refreshing,
    write_as_dil,
)
from tests.tokens.provider import Accounts, Answer, token

ACCESS_ONLY = {"ms.output.schema": [column("access_token")]}
ANA = refreshing("refresh-ana-0")
CODE = {
    "ms.parameters": parameters(
        action="requesttoken",
        grant_type="authorization_code",
        code="refresh-ana-0",
        redirect_uri="https://example.org/back",
    )
}


@pytest.fixture(autouse=True)
def accounts(provider):
    provider.answers(accounts := Accounts("ana", "ben"))
    return accounts


def sent(provider):
    return [
        each.form.get("refresh_token", "code").removeprefix("refresh-")
        for each in provider.requests
    ]


def run_dil(home, accounts):
    shutil.rmtree(home.leaf, ignore_errors=True)
    accounts.live["ana"] += 1
    write_as_dil(home.leaf / "part.avro", refresh_token=enc(accounts.token("ana")))


def test_a_code_is_sent_once_and_the_job_goes_on_with_its_refresh_token(home, provider, clock):
    job = home.job(CODE)
    for clock.seconds in (0, 4000, 8000):
        home.refresh(job)
    assert provider.requests[1].form == {
        "action": "requesttoken",
        "grant_type": "refresh_token",
        "refresh_token": "refresh-ana-1",
    }
    shutil.rmtree(home.state)
    home.refresh(job, "--force")
    home.refresh(home.job(CODE | {"extract.table.name": "second"}, "second.pull"))
    assert sent(provider) == ["code", "ana-1", "ana-2", "ana-3", "ana-4"]


def test_a_code_in_the_uri_is_sent_once_too(home, provider):
    provider.answers(token(refresh_token="next"))
    uri = f"{provider.url}/?a=b&grant_type=authorization_code&code={{{{c}}}}"
    job = home.job({"ms.source.uri": uri, "ms.parameters": parameters(c="once")})
    home.refresh_in_turn(job, job)
    assert provider.requests[0].query["code"] == "once"
    second = provider.requests[1]
    assert second.query == {"a": "b", "grant_type": "refresh_token", "refresh_token": "next"}
    assert second.body == b""


def test_a_code_that_gave_no_refresh_token_is_not_sent_again(home, provider, clock):
    provider.answers(token())
    job = home.job(CODE)
    home.refresh(job)
    assert "fresh," in home.refresh(job, "--force").stdout
    clock.seconds = 3601
    assert "no refresh token" in home.fails(AUTHORISE_AGAIN, job, "--force")
    assert len(provider.requests) == 1


def test_a_code_that_the_provider_did_not_take_is_sent_again(home, provider, accounts):
    provider.answers(Answer({"error": "invalid_client"}, 401), accounts)
    home.fails(BAD_CONFIGURATION, home.job(CODE))
    home.refresh(home.job(CODE))
    assert sent(provider) == ["code", "code"]


@pytest.mark.parametrize("restored", ["store", "store.state"])
@pytest.mark.parametrize("options", [[], ["--force"]])
def test_the_newer_token_wins_over_a_restored_backup(home, provider, accounts, restored, options):
    job = home.job(ANA)
    home.refresh(job)
    restore = home.back_up(home.path / restored)
    home.refresh_in_turn(job, job)
    restore()
    home.refresh(job, *options)
    assert dec(home.record()["refresh_token"]) == accounts.token("ana")
    assert home.record()["access_token"] == f"access-ana-{accounts.live['ana']}"
    home.refresh(job, "--force")
    assert accounts.lost == set()


def test_order_survives_a_clock_that_was_set_back(home, accounts, clock):
    job = home.job(ANA)
    home.refresh(job)
    restore = home.back_up(home.state)
    clock.seconds = -86400
    home.refresh(job, "--force")
    restore()
    home.refresh(job, "--force")
    assert accounts.live["ana"] == 3


def test_a_token_known_to_be_superseded_is_not_sent(home, provider):
    job = home.job(ANA | ACCESS_ONLY)
    home.refresh(job)
    restore_old = home.back_up(home.state)
    home.refresh(job, "--force")
    restore_latest, published = home.back_up(home.state), home.file().read_bytes()
    restore_old()
    assert "newer refresh token" in home.fails(BAD_CONFIGURATION, job, "--force")
    assert home.status(job)[0]["needs_person"]
    assert home.file().read_bytes() == published
    restore_latest()
    home.refresh(job, "--force")
    assert sent(provider) == ["ana-0", "ana-1", "ana-2"]


@pytest.mark.parametrize("restored", [True, False])
def test_the_newest_token_may_be_in_another_store_of_the_grant(home, accounts, restored):
    first = home.job(ANA)
    second = home.job(ANA | {"extract.table.name": "second"}, "second.pull")
    home.refresh_in_turn(second, first)
    restore = home.back_up(home.state)
    home.refresh(second, "--force")
    restore() if restored else shutil.rmtree(home.state)
    home.refresh(first, "--force")
    assert accounts.live["ana"] == 4


@pytest.mark.parametrize("loss", ["older state", "all state", "grants and stores"])
def test_the_other_store_is_found_though_nothing_of_the_jobs_lists_it(home, accounts, loss):
    home.refresh(first := home.job(ANA))
    restore = home.back_up(home.state)
    home.refresh(home.job(ANA | {"extract.table.name": "second"}, "second.pull"))
    if loss == "older state":
        restore()
    for part in {
        "all state": [home.state],
        "grants and stores": [home.state / "grants", home.root],
    }.get(loss, []):
        shutil.rmtree(part)
    home.refresh(first, "--force")
    assert accounts.live["ana"] == 3


def test_replacing_a_record_first_saves_the_grant_that_it_held(home, provider):
    home.refresh(home.job(ANA))
    shutil.rmtree(home.state)
    home.refresh(home.job(refreshing("refresh-ben-0")))
    home.refresh(home.job(ANA))
    assert sent(provider) == ["ana-0", "ben-0", "ana-1"]


@pytest.mark.parametrize("first", ["refresh-ana-0", ""])
def test_the_token_that_dil_has_published_since_wins(home, provider, accounts, first):
    home.refresh(home.job(ANA))
    job = home.job(refreshing(first))
    home.refresh(job)
    run_dil(home, accounts)
    restore_dils_file = home.back_up(home.root)
    home.refresh(job)
    assert dec(home.record()["refresh_token"]) == accounts.token("ana")
    restore_dils_file()
    home.refresh(job, "--force")
    assert accounts.lost == set()


def test_the_newest_of_dils_files_is_taken_over(home, provider, accounts):
    accounts.live["ana"] = 2
    for number, run in ((2, "20240102000000_full"), (1, "20240101000000_full")):
        write_as_dil(path := home.leaf / run / "part.avro", refresh_token=f"refresh-ana-{number}")
        os.utime(path, (number, number))
    home.refresh(home.job(ANA))
    assert sent(provider) == ["ana-2"]


def test_an_old_file_of_dils_is_tried_only_if_our_token_is_refused(home, provider, accounts):
    job = home.job(ANA)
    home.refresh(job)
    shutil.rmtree(home.leaf)
    write_as_dil(home.leaf / "part.avro", refresh_token="refresh-ben-0")
    os.utime(home.leaf / "part.avro", (time.time() - 600,) * 2)
    accounts.lost.add("ana")
    home.refresh(job, "--force")
    assert sent(provider) == ["ana-0", "ana-1", "ben-0"]


def test_a_file_of_dils_that_cannot_be_read_is_not_replaced(home, provider):
    write_as_dil(path := home.leaf / "part.avro", refresh_token=enc("some-long-token", "other"))
    assert "no key" in home.fails(BAD_CONFIGURATION, home.job(ANA))
    path.write_bytes(path.read_bytes().replace(b"null", b"lzo9"))
    assert "may hold a newer" in home.fails(BAD_CONFIGURATION, home.job(ANA))
    assert provider.requests == []


def test_a_spent_token_that_is_copied_into_the_job_is_not_sent(home, provider):
    job = home.job(ANA)
    home.refresh_in_turn(job, job)
    line = home.fails(BAD_CONFIGURATION, home.job(refreshing("refresh-ana-1")))
    assert "already been used" in line
    assert len(provider.requests) == 2


def test_a_job_with_an_empty_token_restores_its_deleted_file(home, provider):
    home.refresh(home.job(ANA | ACCESS_ONLY))
    job = home.job(refreshing("") | ACCESS_ONLY)
    home.refresh(job)
    shutil.rmtree(home.root)
    assert "republished" in home.refresh(job).stdout
    assert home.record() == {"access_token": "access-ana-2"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (ANA, refreshing("refresh-ben-0")),
        (ANA, {}),
        (
            {"ms.parameters": parameters(client_id="a")},
            {"ms.parameters": parameters(client_id="b")},
        ),
    ],
)
def test_two_grants_cannot_share_a_table(home, provider, one, other):
    provider.answers(token())
    ana, ben = home.job(one, "ana.pull"), home.job(other, "ben.pull")
    result = home.run("token-refresh", ana, ben)
    assert result.exit_code == BAD_CONFIGURATION
    assert result.stderr.count("also publishes to") == 2
    assert provider.requests == []

    home.refresh(ana)
    assert f"{ana} also publishes" in home.fails(BAD_CONFIGURATION, ben, "--force")
    assert home.run("token-get", ben).stdout == ""
    assert len(provider.requests) == 1
    ana.unlink()
    home.refresh(ben)


def test_a_dead_grant_is_asked_for_once_and_its_token_is_not_served(home, provider, accounts):
    job = home.job(ANA)
    home.refresh(job)
    accounts.lost.add("ana")
    home.fails(AUTHORISE_AGAIN, job, "--force")
    assert "invalid_grant; not asked again" in home.fails(AUTHORISE_AGAIN, job)
    result = home.run("token-get", job)
    assert (result.exit_code, result.stdout) == (AUTHORISE_AGAIN, "")
    with pytest.raises(AuthoriseAgain):
        PublishedToken(home.leaf).token()
    assert len(provider.requests) == 2

    provider.answers(Answer(b"", 502), accounts)
    home.fails(TRY_LATER, job, "--force")
    home.fails(AUTHORISE_AGAIN, job)
    changed = home.job(refreshing("refresh-ana-0", client_id="corrected"))
    home.fails(AUTHORISE_AGAIN, changed)
    home.fails(AUTHORISE_AGAIN, changed)
    assert len(provider.requests) == 4

    accounts.lost.clear()
    home.refresh(changed, "--force")
    assert PublishedToken(home.leaf).token() == "access-ana-2"


def test_a_refused_password_is_not_tried_until_the_account_locks(home, provider):
    provider.answers(Answer({"error": "invalid_grant"}, 400))
    job = home.job({"ms.parameters": parameters(grant_type="password", password="old")})
    for _ in range(3):
        home.fails(AUTHORISE_AGAIN, job)
    assert len(provider.requests) == 1
