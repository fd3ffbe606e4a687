"""`token-revoke`, and the rule that a token goes only to the provider that issued it."""

import shutil

import pytest

from app.tokens import AuthoriseAgain, PublishedToken
from tests.tokens.home import (
    BAD_CONFIGURATION,
    TRY_LATER,
    refreshing,
)
from tests.tokens.provider import Answer, token
from tests.tokens.study import at, enrol, revoked, state_files


def test_revoking_erases_one_participant_and_no_other(home, provider, participant):
    enrol(home, participant("ben"), "ben")
    others = state_files(home)
    enrol(home, job := participant())
    assert home.run("token-revoke", job).exit_code == 0
    assert provider.requests[-1].form == {
        "token": "refresh-ana-1",
        "token_type_hint": "refresh_token",
        "client_id": "app",
        "client_secret": "hush",
    }
    assert state_files(home) == others
    assert list(home.root.iterdir()) == [home.root / "ben"]


def test_revoking_covers_the_jobs_earlier_grants_and_the_grants_other_stores(
    home, provider, participant
):
    home.refresh(participant(changes=refreshing("refresh-ben-0")))
    job = participant(changes=refreshing("refresh-ana-0"))
    home.refresh_in_turn(job, participant("copy", refreshing("refresh-ana-0")))
    assert "delete it" in home.run("token-revoke", job).stderr
    assert revoked(provider) == ["refresh-ana-2", "refresh-ben-1"]
    assert state_files(home) == set()
    assert list(home.root.iterdir()) == []


def test_revoking_uses_the_newest_token(home, provider, participant):
    enrol(home, job := participant())
    shutil.rmtree(home.state)
    assert home.run("token-revoke", job).exit_code == 0
    assert revoked(provider) == ["refresh-ana-1"]


def test_without_a_refresh_token_the_access_token_is_revoked(home, provider):
    provider.answers(token(), b"")
    home.refresh(job := home.job({"sluicegate.revocation.uri": f"{provider.url}/revoke"}))
    assert home.run("token-revoke", job).exit_code == 0
    assert revoked(provider) == ["access-token-1"]


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (Answer(b"", 503), TRY_LATER),
        (Answer({"error": "invalid_client"}, 401), BAD_CONFIGURATION),
        ({"error": "unsupported_token_type"}, BAD_CONFIGURATION),
        (Answer({"error": "invalid_token"}, 401), BAD_CONFIGURATION),
        (Answer({"error": "access_denied"}, 401), BAD_CONFIGURATION),
        (Answer(b"", 302, {"Location": "/login"}), BAD_CONFIGURATION),
        (Answer(b"<html>Log in</html>", 200, {"Content-Type": "text/html"}), BAD_CONFIGURATION),
        (Answer(b"{", 200, {"Content-Length": 50}), TRY_LATER),
        (Answer(b"", 204), 0),
        ({"error": "invalid_token"}, 0),
    ],
)
def test_nothing_is_erased_while_the_grant_may_live(home, provider, participant, answer, code):
    enrol(home, job := participant())
    provider.answers(answer)
    assert home.run("token-revoke", job).exit_code == code
    assert home.status(job)[0]["token"] == ("valid" if code else "missing")


def test_a_provider_with_no_endpoint_needs_local(home, provider, participant):
    enrol(home, job := participant(changes={"sluicegate.revocation.uri": None}))
    assert "--local" in home.run("token-revoke", job).stderr
    assert home.run("token-revoke", job, "--local").exit_code == 0
    assert (state_files(home), len(provider.requests)) == (set(), 1)


@pytest.mark.parametrize("is_dead", [True, False])
def test_an_invalid_token_counts_as_ended_only_if_the_token_endpoint_agrees(
    home, provider, accounts, participant, is_dead
):
    enrol(home, job := participant())
    accounts.lost.update(["ana"] * is_dead)
    provider.answers(Answer({"error": "invalid_token"}, 400), accounts)
    result = home.run("token-revoke", job)
    if is_dead:
        assert "revoked 0 tokens at the provider; 1 token had already ended" in result.stdout
        assert (result.exit_code, state_files(home)) == (0, set())
    else:
        assert (result.exit_code, result.stdout) == (BAD_CONFIGURATION, "")
        assert home.run("token-get", job, "--force").stdout == "access-ana-3\n"


def test_a_published_token_that_the_state_lacks_is_not_erased_unrevoked(home, provider):
    home.refresh(job := home.job(at(provider)))
    shutil.rmtree(home.state)
    assert home.run("token-revoke", job).exit_code == BAD_CONFIGURATION
    assert home.record()["access_token"] == "access-token-1"


@pytest.mark.parametrize("other", ["provider", "realm", "client"])
def test_an_unused_grant_is_sent_only_to_its_own_provider_by_its_own_client(
    home, provider, elsewhere, participant, other
):
    enrol(home, ana := participant())
    ana.unlink()
    changes = {
        "provider": at(elsewhere),
        "realm": {"ms.source.uri": f"{provider.url}/second/token"},
        "client": refreshing("", client_id="another"),
    }
    wrong = participant("cleo", changes[other])
    [unused] = home.status(wrong, "--unused")
    assert unused["provider"] == provider.url
    result = home.run("token-revoke", "--force", "--grant", unused["grant"], wrong)
    assert (result.exit_code, result.stdout) == (BAD_CONFIGURATION, "")
    assert provider.url in result.stderr
    assert (elsewhere.requests, revoked(provider)) == ([], [])

    assert home.run("token-revoke", "--grant", unused["grant"], participant("ben")).exit_code == 0
    assert revoked(provider) == ["refresh-ana-1"]


@pytest.mark.parametrize("lost", ["nothing", "store", "store.state"])
@pytest.mark.parametrize("command", ["token-refresh", "token-get", "token-revoke"])
def test_a_job_that_is_given_another_provider_does_not_send_it_the_grant(
    home, provider, elsewhere, participant, command, lost
):
    enrol(home, job := participant())
    shutil.rmtree(home.path / lost, ignore_errors=True)
    result = home.run(command, "--force", participant(changes=at(elsewhere)))
    assert (result.exit_code, elsewhere.requests) == (BAD_CONFIGURATION, [])
    assert f"the grant is from {provider.url}" in result.stderr
    assert home.status(job)[0]["needs_person"]
    assert home.run("token-get", participant(), "--force").stdout == "access-ana-2\n"


def test_a_provider_that_has_moved_is_named_once(home, provider, elsewhere, accounts, participant):
    enrol(home, job := participant())
    elsewhere.answers(accounts)
    moved = {"sluicegate.earlier.source.uri": f"{provider.url}/token"}
    home.refresh(participant(changes=at(elsewhere) | moved))
    participant(changes=at(elsewhere))
    assert home.run("token-get", job, "--force").stdout == "access-ana-3\n"


@pytest.mark.parametrize("options", [[], ["--local"]])
def test_an_earlier_grant_from_another_provider_is_left_and_named(
    home, provider, elsewhere, participant, options
):
    enrol(home, participant())
    enrol(home, job := participant(changes=at(elsewhere)), "cleo", "--force")
    result = home.run("token-revoke", job, *options)
    [unused] = home.status(job, "--unused")
    assert result.exit_code == BAD_CONFIGURATION
    assert f"earlier grant {unused['grant']} is left" in result.stderr
    assert revoked(elsewhere) == ([] if options else ["refresh-cleo-1"])
    assert home.run("token-revoke", participant()).exit_code == 0
    assert (revoked(provider), state_files(home)) == (["refresh-ana-1"], set())


def test_a_service_may_change_its_provider_and_leaves_the_old_grant_behind(
    home, provider, elsewhere
):
    provider.answers(token(refresh_token="from-the-first"))
    home.refresh(home.job(at(provider)))
    elsewhere.answers(token(2), b"")
    job = home.job(at(elsewhere))
    assert home.run("token-revoke", job).exit_code == BAD_CONFIGURATION
    home.refresh(job)
    home.run("token-revoke", job)
    assert revoked(elsewhere) == ["access-token-2"]
    assert [row["provider"] for row in home.status(job, "--unused")] == [provider.url]


def test_a_reader_is_told_that_a_participant_has_been_withdrawn(home, participant):
    enrol(home, job := participant())
    reader = PublishedToken(home.root / "ana")
    assert reader.token() == "access-ana-1"
    home.run("token-revoke", job)
    with pytest.raises(AuthoriseAgain, match="withdrawn"):
        reader.token()


def test_with_no_participant_left_the_template_still_shows_and_revokes_unused_grants(
    home, provider, participant
):
    template = participant(changes={"extract.table.name": "${participant}"}).rename(
        home.path / "wearable.inc"
    )
    for name in ("ana", "ben"):
        (job := home.path / f"{name}.pull").write_text(f"participant={name}\ninclude=wearable.inc")
        enrol(home, job, name)
    assert home.run("token-revoke", job).exit_code == 0
    for job in home.path.glob("*.pull"):
        job.unlink()

    assert home.refresh(home.path).stdout.startswith("0 jobs")
    assert home.run("token-status", home.path).exit_code == 0
    assert "unused_grants 1.0" in home.run("token-status", "--prometheus", home.path).stdout
    [unused] = home.status(home.path, "--unused")
    assert home.run("token-revoke", "--grant", unused["grant"], template).exit_code == 0
    assert revoked(provider) == ["refresh-ben-1", "refresh-ana-1"]
    assert (state_files(home), list(home.root.iterdir())) == (set(), [])
