"""`token-refresh` and `token-get`."""

import sys
import threading
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.tokens.commands.common import (
    counted,
    exit_with_most_urgent,
    expiry_text,
    job_file_argument,
    job_files_argument,
    job_files_in,
    running,
    say,
    warn,
)
from app.tokens.errors import TokenError

if TYPE_CHECKING:
    from app.tokens.grants.refresh import RefreshResult

_ERASE_LINE = "\r\x1b[K"

_force = click.option(
    "--force", is_flag=True, help="Ask the provider even if the token is fresh or was refused."
)
_min_valid = click.option(
    "--min-valid",
    type=click.IntRange(0, 10**9),
    metavar="SECONDS",
    help="Refresh if the stored token has less than this left.",
)


@click.command("token-refresh")
@job_files_argument
@_force
@_min_valid
def refresh(paths: tuple[Path, ...], force: bool, min_valid: int | None) -> None:
    """Fetch and publish each job's token, unless the stored one is fresh.

    Exits with 78 for bad configuration, 77 for "authorise again" and 75 for "try later".
    """
    stop = threading.Event()
    with running(paths[0], stop):
        from app.tokens.grants.batch import refresh_all
        from app.tokens.grants.exchange import RunControl
        from app.tokens.grants.refresh import RefreshOptions
        from app.tokens.grants.throttle import Throttle

        job_files = job_files_in(paths)
        report = _Report(len(job_files))
        control = RunControl(Throttle(ignore_earlier_runs=force), stop)
        for job_file, outcome in refresh_all(job_files, RefreshOptions(force, min_valid), control):
            report.add(job_file, outcome)
        report.finish()
    exit_with_most_urgent(report.exit_codes)


class _Report:
    """Prints a line for each job and a summary, and on a terminal a counter in between."""

    def __init__(self, total: int) -> None:
        self.exit_codes: set[int] = set()
        self._total = total
        self._started_s = time.monotonic()
        self._outcomes: Counter[str] = Counter()
        self._warnings: Counter[str] = Counter()
        self._shows_progress = sys.stderr.isatty()
        self._show_progress()

    def add(self, job_file: Path, outcome: "RefreshResult | TokenError") -> None:
        self._erase_progress()
        if isinstance(outcome, TokenError):
            click.echo(str(outcome), err=True)
            self.exit_codes.add(outcome.exit_code)
            self._outcomes[outcome.label] += 1
        else:
            # A fault in a template would otherwise be repeated for each of thousands of jobs.
            warnings = dict.fromkeys((*outcome.job_warnings, *outcome.run_warnings))
            warn(job_file, [text for text in warnings if text not in self._warnings])
            self._warnings.update(warnings.keys())
            say(job_file, f"{outcome.action}, {expiry_text(outcome.token)}")
            self._outcomes[outcome.action] += 1
        self._show_progress()

    def finish(self) -> None:
        self._erase_progress()
        for text, count in self._warnings.items():
            if count > 1:
                warn(Path(counted(count - 1, "more job")), [text])
        parts = [f"{count} {outcome}" for outcome, count in self._outcomes.most_common()]
        if left := self._total - self._outcomes.total():
            parts.append(f"{left} not started")
        elapsed_s = time.monotonic() - self._started_s
        summary = ", ".join(parts) or "nothing to do"
        click.echo(f"{counted(self._total, 'job')} in {elapsed_s:.1f} s: {summary}")

    def _show_progress(self) -> None:
        if self._shows_progress:
            click.echo(f"{self._outcomes.total()}/{self._total} jobs", nl=False, err=True)

    def _erase_progress(self) -> None:
        if self._shows_progress:
            click.echo(_ERASE_LINE, nl=False, err=True)


@click.command("token-get")
@job_file_argument
@_force
@_min_valid
def get(job_file: Path, force: bool, min_valid: int | None) -> None:
    """Print a valid access token, refreshing first if needed."""
    with running(job_file):
        from app.tokens.grants.refresh import RefreshOptions, refresh_job

        result = refresh_job(job_file, RefreshOptions(force, min_valid, tolerate_outage=not force))
        warn(job_file, result.run_warnings)
        click.echo(result.token.secret)
