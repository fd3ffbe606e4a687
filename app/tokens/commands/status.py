"""`token-status`, as text, as JSON and for Prometheus."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.tokens.commands.common import (
    exit_with_most_urgent,
    job_files_argument,
    job_files_in,
    running,
    say,
    utc,
)
from app.tokens.errors import one_line

if TYPE_CHECKING:
    from app.tokens.grants.status import JobStatus, UnusedGrant

_GAUGES: "dict[str, tuple[str, Callable[[JobStatus], float | None]]]" = {
    "valid": ("1 if the published token can be used.", lambda job: job.is_usable),
    "needs_person": ("1 if no later run will mend the job.", lambda job: job.needs_person),
    "expiry_timestamp_seconds": ("When the token expires.", lambda job: job.expires_at_epoch_s),
    "failing_since_timestamp_seconds": (
        "When the present series of failures began.",
        lambda job: job.attempt.failing_since if job.attempt else None,
    ),
}


@click.command("token-status")
@job_files_argument
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each job.")
@click.option("--prometheus", is_flag=True, help="Print Prometheus text, and exit with 0.")
@click.option("--needs-person", is_flag=True, help="Show only jobs that will not mend themselves.")
@click.option("--unused", is_flag=True, help="Show only the grants that no job uses.")
def status(
    paths: tuple[Path, ...], as_json: bool, prometheus: bool, needs_person: bool, unused: bool
) -> None:
    """Show each token's expiry and last outcome, and the grants that no job uses.

    Sends nothing.
    """
    if (prometheus and (as_json or needs_person or unused)) or (needs_person and unused):
        raise click.UsageError("Of these options, only --json can be combined, with one filter.")
    with running(paths[0]):
        from app.tokens.dil.jobfile import find_templates
        from app.tokens.grants.status import Survey

        survey = Survey(job_files_in(paths), find_templates(paths))
        if prometheus:
            click.echo(_prometheus_text(survey.jobs, len(survey.unused_grants())), nl=False)
            return
        shown = [job for job in survey.jobs if job.needs_person or not needs_person]
        if unused:
            # A job that cannot be read is still reported, because it hides its state from us.
            shown = [job for job in shown if job.token == "error"]
        for job in shown:
            if as_json:
                click.echo(json.dumps(_job_object(job)))
            else:
                say(job.job_file, _job_text(job))
        if unused or not (as_json or needs_person):
            for grant in survey.unused_grants():
                click.echo(json.dumps(_grant_object(grant)) if as_json else _grant_text(grant))
    exit_with_most_urgent(job.exit_code for job in shown)


def _job_object(job: "JobStatus") -> dict[str, object]:
    attempt = job.attempt
    outcome, reason = (attempt.outcome, attempt.reason or None) if attempt else (None, None)
    if job.error:
        outcome, reason = job.error.label, job.error.reason
    return {
        "job": str(job.job_file),
        "store": str(job.store) if job.store else None,
        "token": job.token,
        "expires_at": utc(job.expires_at_epoch_s),
        "refresh_token_expires_at": utc(job.grant_expires_at_epoch_s),
        "account": job.account or None,
        "missing_scopes": job.missing_scopes,
        "last_run_at": utc(attempt.at_epoch_s) if attempt else None,
        "last_outcome": outcome,
        "last_error": reason,
        "failing_since": utc(attempt.failing_since) if attempt else None,
        "needs_person": job.needs_person,
    }


def _job_text(job: "JobStatus") -> str:
    fields = _job_object(job)
    parts = [job.token + (f", expires {fields['expires_at']}" if fields["expires_at"] else "")]
    if fields["refresh_token_expires_at"]:
        parts.append(f"refresh token expires {fields['refresh_token_expires_at']}")
    if job.account:
        parts.append(f"account {job.account}")
    if job.missing_scopes:
        parts.append(f"scopes not granted: {' '.join(job.missing_scopes)}")
    if fields["failing_since"]:
        parts.append(f"failing since {fields['failing_since']}")
    last_run = fields["last_run_at"] and f"last run {fields['last_run_at']}"
    outcome = filter(None, (last_run, fields["last_outcome"], fields["last_error"]))
    return "; ".join(filter(None, [*parts, ": ".join(map(str, outcome))]))


def _grant_object(grant: "UnusedGrant") -> dict[str, object]:
    return {
        "grant": grant.grant_id,
        "file": str(grant.path),
        "provider": grant.provider or None,
        "account": grant.account or None,
        "changed_at": utc(grant.changed_at_epoch_s),
        "last_jobs": list(map(str, grant.last_job_files)),
    }


def _grant_text(grant: "UnusedGrant") -> str:
    jobs = ", ".join(map(str, grant.last_job_files))
    line = f"grant {grant.grant_id}: unused, last changed {utc(grant.changed_at_epoch_s)}"
    known = {" by": jobs, "; from": grant.provider, "; account": grant.account}
    return one_line(line + "".join(f"{word} {value}" for word, value in known.items() if value))


def _prometheus_text(jobs: "list[JobStatus]", unused_grants: int) -> str:
    from prometheus_client import generate_latest
    from prometheus_client.core import GaugeMetricFamily
    from prometheus_client.registry import Collector

    class Snapshot(Collector):
        def collect(self) -> Iterator[GaugeMetricFamily]:
            for name, (meaning, value_of) in _GAUGES.items():
                family = GaugeMetricFamily(f"sluicegate_token_{name}", meaning, labels=["job_file"])
                for job in jobs:
                    if (value := value_of(job)) is not None:
                        family.add_metric([one_line(str(job.job_file))], float(value))
                yield family
            yield GaugeMetricFamily(
                "sluicegate_token_unused_grants", "Grants that no job uses.", unused_grants
            )

    return generate_latest(Snapshot()).decode()
