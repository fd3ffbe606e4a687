"""`token-authorize`, `token-import` and `token-revoke`."""

import sys
from pathlib import Path

import click

from app.tokens.commands.common import (
    counted,
    expiry_text,
    job_file_argument,
    read_secret,
    running,
    say,
    warn,
)

_MAX_URL_CHARACTERS = 16 * 1024

_force = click.option("--force", is_flag=True, help="Replace the job's present grant.")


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

    # We open no browser, because ours may be logged in as someone other than the participant.
    def show(url: str) -> None:
        click.echo("Open this address in the participant's browser, and log in:", err=True)
        click.echo(url)

    def ask() -> str:
        click.echo(
            "Paste the address that the browser ends at, even if it shows an error:", err=True
        )
        return sys.stdin.readline(_MAX_URL_CHARACTERS)

    with running(job_file):
        from app.tokens.grants import enrolment

        token, warnings = enrolment.authorize(
            job_file, force=force, paste=paste, timeout_s=timeout, show=show, ask=ask
        )
        warn(job_file, warnings)
        say(job_file, f"authorised, {expiry_text(token)}")


@click.command("token-import")
@job_file_argument
@_force
def import_(job_file: Path, force: bool) -> None:
    """Take a job's refresh token from a prompt or standard input, and use it at once."""
    with running(job_file):
        from app.tokens.grants.enrolment import import_token

        token, warnings = import_token(
            job_file, lambda: read_secret("Refresh token", confirm=False), force=force
        )
        warn(job_file, warnings)
        say(job_file, f"imported, {expiry_text(token)}")


@click.command("token-revoke")
@job_file_argument
@click.option("--local", is_flag=True, help="Only erase, and tell the provider nothing.")
@click.option("--grant", metavar="ID", help="Revoke this unused grant, not the job's own.")
def revoke(job_file: Path, local: bool, grant: str | None) -> None:
    """Revoke a job's grant at the provider, and erase its store and state."""
    with running(job_file):
        from app.tokens.grants import revocation

        if grant is None:
            done = revocation.revoke(job_file, local=local)
        else:
            done = revocation.revoke_unused(job_file, grant, local=local)
        erased = ", ".join(["its state", *map(str, done.stores)])
        subject = job_file if grant is None else Path(f"grant {grant}")
        say(subject, f"revoked {counted(done.tokens, 'token')} at the provider; erased {erased}")
        if done.job_holds_token:
            warn(job_file, ["the file still holds the grant's first token or code, so delete it"])
