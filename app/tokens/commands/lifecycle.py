"""`token-authorize`, `token-import` and `token-revoke`."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

from app.tokens.commands.common import (
    counted,
    exit_with_most_urgent,
    expiry_text,
    job_file_argument,
    read_secret,
    running,
    say,
    warn,
)
from app.tokens.errors import as_token_error

_MAX_URL_CHARACTERS = 16 * 1024

_force = click.option("--force", is_flag=True, help="Replace the job's present grant.")


@dataclass(frozen=True)
class _Terminal:
    """The person who runs an enrolment, as the command reaches them."""

    job_file: Path

    def show_login(self, url: str) -> None:
        # We open no browser, because ours may be logged in as someone other than the participant.
        click.echo("Have the participant log in at this address, in a private window:", err=True)
        click.echo(url)

    def ask_for_redirect(self) -> str:
        click.echo(
            "Paste the address that the browser ends at, even if it shows an error:", err=True
        )
        return sys.stdin.readline(_MAX_URL_CHARACTERS)

    def tell(self, text: str) -> None:
        say(self.job_file, text)

    def warn(self, text: str) -> None:
        warn(self.job_file, [text])


@click.command("token-authorize")
@job_file_argument
@_force
@click.option("--paste", is_flag=True, help="Ask for the redirect's URL, and listen on no port.")
@click.option(
    "--timeout",
    type=click.IntRange(1, 86400),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="How long to listen for the browser.",
)
def authorize(job_file: Path, force: bool, paste: bool, timeout: int) -> None:
    """Get a job's first refresh token by a login in a browser."""
    with running(job_file):
        from app.tokens.grants import enrolment

        token = enrolment.authorize(
            job_file, _Terminal(job_file), force=force, paste=paste, timeout_s=timeout
        )
        say(job_file, f"authorised, {expiry_text(token)}")


@click.command("token-import")
@job_file_argument
@_force
def import_(job_file: Path, force: bool) -> None:
    """Take a job's refresh token from a prompt or standard input, and use it at once."""
    with running(job_file):
        from app.tokens.grants.enrolment import import_token

        read_token = partial(read_secret, "Refresh token", confirm=False)
        token = import_token(job_file, _Terminal(job_file), read_token, force=force)
        say(job_file, f"imported, {expiry_text(token)}")


@click.command("token-revoke")
@job_file_argument
@click.option("--local", is_flag=True, help="Only erase, and tell the provider nothing.")
@click.option("--grant", metavar="ID", help="Revoke this unused grant, not the job's own.")
@click.option(
    "--force", is_flag=True, help="Send a grant to the job's provider even if its own is unknown."
)
def revoke(job_file: Path, local: bool, grant: str | None, force: bool) -> None:
    """Revoke a job's grant at the provider, and erase its store and state.

    With --grant, JOB.pull may be any job or template of that grant's provider and client.
    """
    with running(job_file):
        from app.tokens.dil.jobfile import is_job_file
        from app.tokens.grants.revocation import Revocation
        from app.tokens.job import load_job

        job = load_job(job_file, as_template=grant is not None and not is_job_file(job_file))
        done = Revocation(job, local=local, force=force)
        if grant is None:
            done.revoke_job()
        else:
            done.revoke_unused(grant)
        parts = [f"revoked {counted(done.revoked, 'token')} at the provider"]
        if local:
            parts = ["told the provider nothing"]
        if done.already_ended:
            parts.append(f"{counted(done.already_ended, 'token')} had already ended")
        parts.append(f"erased {', '.join(['its state', *map(str, done.stores)])}")
        say(job_file if grant is None else Path(f"grant {grant}"), "; ".join(parts))
        if grant is None and (job.request.refresh_token or job.request.code):
            warn(job_file, ["the file still holds the grant's first token or code, so delete it"])
        for failure in done.failures:
            click.echo(str(as_token_error(failure, job_file)), err=True)
    exit_with_most_urgent(failure.exit_code for failure in done.failures)
