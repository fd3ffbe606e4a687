"""The token commands. Each imports the job's machinery only when it runs."""

import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path

import click
from flask import Blueprint

from app.tokens.errors import MOST_URGENT_FIRST, TokenError, blaming, naming, one_line

bp = Blueprint("tokens", __name__, cli_group=None)

_MAX_SECRET_BYTES = 64 * 1024
# The job reports an unreadable file itself, so that the other jobs still run.
_PATH = click.Path(path_type=Path, readable=False)
_job_files = click.argument("job_files", metavar="JOB.pull...", nargs=-1, required=True, type=_PATH)
_force = click.option("--force", is_flag=True, help="Refresh even if the stored token is fresh.")
_min_valid = click.option(
    "--min-valid",
    type=click.IntRange(0, 10**9),
    metavar="SECONDS",
    help="Refresh if the stored token has less than this left.",
)


@bp.cli.command("token-refresh", with_appcontext=False)
@_job_files
@_force
@_min_valid
def refresh(job_files: tuple[Path, ...], force: bool, min_valid: int | None) -> None:
    """Fetch and publish each job's token, unless the stored one is fresh.

    Exits with 78 for bad configuration, 77 for "authorise again" and 75 for "try later".
    """
    from app.tokens.keeper import Demand, keep

    def run(job_file: Path) -> int:
        result = keep(job_file, Demand(force, min_valid))
        _warn(job_file, (*result.job_warnings, *result.run_warnings))
        expiry = _utc(result.token.expires_at_epoch_s)
        life = f"expires {expiry}" if expiry else "expiry unknown"
        click.echo(one_line(f"{job_file}: {result.action}, {life}"))
        return 0

    _run_each(job_files, run)


@bp.cli.command("token-get", with_appcontext=False)
@click.argument("job_file", metavar="JOB.pull", type=_PATH)
@_force
@_min_valid
def get(job_file: Path, force: bool, min_valid: int | None) -> None:
    """Print a valid access token, refreshing first if needed."""
    from app.tokens.keeper import Demand, keep

    def run(job_file: Path) -> int:
        result = keep(job_file, Demand(force, min_valid, tolerate_outage=not force))
        _warn(job_file, result.run_warnings)
        click.echo(result.token.secret)
        return 0

    _run_each([job_file], run)


@bp.cli.command("token-status", with_appcontext=False)
@_job_files
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each job.")
def status(job_files: tuple[Path, ...], as_json: bool) -> None:
    """Show each token's expiry and the last outcome. Sends nothing."""
    from app.tokens.status import read_status

    def run(job_file: Path) -> int:
        found = read_status(job_file, time.time())
        attempt, expiry = found.attempt, _utc(found.expires_at_epoch_s)
        if as_json:
            report = {
                "job": str(job_file),
                "store": str(found.store),
                "token": found.token,
                "expires_at": expiry,
                "last_run_at": _utc(attempt.at_epoch_s) if attempt else None,
                "last_outcome": attempt.outcome if attempt else None,
                "last_error": (attempt.reason or None) if attempt else None,
            }
            click.echo(json.dumps(report))
        else:
            line = f"{job_file}: {found.token}" + (f", expires {expiry}" if expiry else "")
            if attempt:
                line += f"; last run {_utc(attempt.at_epoch_s)}: {attempt.outcome}"
                line += f": {attempt.reason}" if attempt.reason else ""
            click.echo(one_line(line))
        return found.exit_code

    _run_each(job_files, run)


@bp.cli.command("token-encrypt", with_appcontext=False)
@click.argument("job_file", metavar="[JOB.pull]", type=_PATH, required=False)
@click.option("--key-file", type=_PATH, help="Use this key in place of a job's.")
@click.option("--strong", is_flag=True, help="With --key-file: use the strong encryptor.")
def encrypt(job_file: Path | None, key_file: Path | None, strong: bool) -> None:
    """Make an ENC(..) value from a prompt or standard input, with a job's key and mode."""
    from app.tokens.dil.jobfile import read_properties
    from app.tokens.dil.master_keys import Keyring, load_keyring, read_key

    source = job_file or key_file
    if source is None or (job_file and (key_file or strong)):
        raise click.UsageError("Give either JOB.pull, or --key-file and perhaps --strong.")

    def run(source: Path) -> int:
        with naming(source):
            if job_file:
                properties = read_properties(job_file)
                properties.required("encrypt.key.loc")
                keyring = load_keyring(properties)
            else:
                with blaming("--key-file"):
                    keyring = Keyring((read_key(source),), strong)
            with blaming("the secret"):
                value = keyring.encrypt(_read_secret())
        click.echo(value)
        return 0

    _run_each([source], run)


def _read_secret() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Secret", hide_input=True, confirmation_prompt=True, err=True))
    raw = sys.stdin.buffer.read(_MAX_SECRET_BYTES + 1)
    if len(raw) > _MAX_SECRET_BYTES:
        raise ValueError(f"is longer than {_MAX_SECRET_BYTES} bytes")
    if secret := raw.decode("utf-8-sig").rstrip("\r\n"):
        return secret
    raise ValueError("is empty")


def _run_each(job_files: Iterable[Path], run: Callable[[Path], int]) -> None:
    """Run every job whatever the others do, and exit with the most urgent failure's code."""
    codes = set()
    # Modes are set explicitly anyway. This covers the instant before, under a umask like 277.
    umask = os.umask(0o077)
    try:
        for job_file in job_files:
            try:
                codes.add(run(job_file))
            except click.Abort:
                raise
            except Exception as error:
                failure = error if isinstance(error, TokenError) else _unexpected(error, job_file)
                click.echo(str(failure), err=True)
                codes.add(failure.exit_code)
    finally:
        os.umask(umask)
    for kind in MOST_URGENT_FIRST:
        if kind.exit_code in codes:
            sys.exit(kind.exit_code)


def _unexpected(error: Exception, job_file: Path) -> TokenError:
    # Only the type and the place: the message could quote a secret.
    place = traceback.extract_tb(error.__traceback__)[-1]
    failure = TokenError(f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}")
    failure.job_file = job_file
    return failure


def _warn(job_file: Path, warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(one_line(f"{job_file}: warning: {warning}"), err=True)


def _utc(epoch_s: float | None) -> str | None:
    return None if epoch_s is None else f"{datetime.fromtimestamp(epoch_s, UTC):%Y-%m-%dT%H:%M:%SZ}"
