"""`token-status` for a study: who needs a person, since when, and what is left over."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.tokens.home import BAD_CONFIGURATION, TRY_LATER, refreshing
from tests.tokens.provider import Accounts, Answer


@pytest.fixture
def study(home, provider):
    """Ana is well, Ben's grant is dead, Cleo's provider is down, and one job is broken."""
    accounts = Accounts("ana", "ben", "cleo")
    provider.answers(accounts)
    jobs = {
        name: home.job(
            refreshing(f"refresh-{name}-0") | {"extract.table.name": name}, f"{name}.pull"
        )
        for name in accounts.live
    }
    home.refresh(home.path)
    accounts.lost.add("ben")
    home.run("token-refresh", jobs["ben"], "--force")
    provider.answers(Answer(b"", 502))
    home.fails(TRY_LATER, jobs["cleo"], "--force")
    provider.answers(accounts)
    return jobs | {"broken": home.job({"ms.source.uri": None}, 'bro"ken\n.pull')}


def test_every_job_has_a_row_and_the_filter_keeps_those_that_need_a_person(home, study):
    rows = {row["job"]: row for row in home.status(home.path)}
    assert {name: rows[str(job)]["token"] for name, job in study.items()} == {
        "ana": "valid",
        "ben": "refused",
        "cleo": "valid",
        "broken": "error",
    }
    assert rows[str(study["broken"])]["last_error"] == "ms.source.uri: is required"
    filtered = [row["job"] for row in home.status(home.path, "--needs-person")]
    assert filtered == [str(study["ben"]), str(study["broken"])]
    assert home.run("token-status", home.path).exit_code == BAD_CONFIGURATION
    result = home.run("token-status", "--needs-person", study["ana"], study["cleo"])
    assert (result.exit_code, result.output) == (0, "")


def test_failing_since_is_the_first_failure_of_the_series(home, provider, study, clock):
    job = study["ana"]
    assert home.status(job)[0]["failing_since"] is None
    provider.answers(Answer(b"", 502), Answer(b"", 502), {"access_token": "new"})
    home.fails(TRY_LATER, job, "--force")
    first = home.status(job)[0]["last_run_at"]
    clock.seconds = 600
    home.fails(TRY_LATER, job, "--force")
    [row] = home.status(job)
    assert row["failing_since"] == first < row["last_run_at"]
    assert f"failing since {first}" in home.run("token-status", job).stdout
    home.refresh(job, "--force")
    assert home.status(job)[0]["failing_since"] is None


def test_prometheus_text(home, study):
    study["ana"].unlink()
    result = home.run("token-status", "--prometheus", home.path)
    assert result.exit_code == 0
    values = {
        family.name.removeprefix("sluicegate_token_"): [sample.value for sample in family.samples]
        for family in text_string_to_metric_families(result.stdout)
    }
    assert values["valid"] == [0, 0, 1]
    assert values["needs_person"] == [1, 1, 0]
    assert len(values["failing_since_timestamp_seconds"]) == 2
    assert len(values["expiry_timestamp_seconds"]) == 1
    assert values["unused_grants"] == [1]


def test_a_grant_is_unused_only_when_its_job_has_gone_or_moved_on(home, study):
    ana, ben, cleo = (study[name] for name in ("ana", "ben", "cleo"))
    assert home.status(ana, "--unused") == []
    ana = ana.rename(home.path / "renamed.pull")
    assert home.status(ana, "--unused") == []

    ben.unlink()
    cleo.write_text(cleo.read_text().replace("refresh-cleo-0", "another"))
    last_jobs = sorted(row["last_jobs"] for row in home.status(ana, cleo, "--unused"))
    assert last_jobs == [[str(ben)], [str(cleo)]]
    assert home.run("token-status", ana, cleo).stdout.count(": unused, last changed") == 2
    assert home.run("token-revoke", ana, "--local", "--grant", "../x").exit_code == 78
