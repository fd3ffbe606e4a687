"""The operator's commands. Each imports the gateway's parts only when it runs."""

import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from flask import Blueprint

from app.terminal import printable

if TYPE_CHECKING:
    from app.ops.check import Finding

bp = Blueprint("operator", __name__, cli_group=None)

config_argument = click.argument(
    "config", type=click.Path(dir_okay=False, path_type=Path), required=False
)
_topic = click.option("--topic", help="Only entries that were posted to this topic.")
_user = click.option("--user", help="Only entries whose key has this userId.")
_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object for each entry."
)


@bp.cli.command("check", with_appcontext=False)
@config_argument
def check(config: Path | None) -> None:
    """Try the settings, Kafka, the registry and the key sources.

    A token on standard input is judged too. Exits with 1 if there is a problem.
    """
    if config and re.search(r"eyJ[\w-]+\.eyJ", str(config)):
        raise click.UsageError("Give the token on standard input, not as an argument.")
    # The findings say the same.
    logging.getLogger("app.auth").setLevel(logging.ERROR)
    levels: Counter[str] = Counter()
    for finding in _findings(config):
        levels[finding.level] += 1
        click.echo(printable(f"{finding.level:<8} {finding.part}: {finding.text}"))
        if finding.fix:
            click.echo(printable(f"{'':<8} {finding.fix}"))
    click.echo(f"Problems: {levels['problem']}. Warnings: {levels['warning']}.")
    sys.exit(1 if levels["problem"] else 0)


def _findings(config: Path | None) -> Iterator["Finding"]:
    from app.auth import Verifier
    from app.config import ConfigError, load_settings
    from app.ops.check import Finding, check_services, check_token
    from app.ops.token_input import WAIT_S, read_token

    try:
        settings = load_settings(config)
    except ConfigError as error:
        yield Finding("problem", "configuration", str(error), "Correct this, then check again.")
        return
    verifier = Verifier(settings.auth)
    yield from check_services(settings, verifier)
    try:
        # Last, so that the command that supplies it has had the most time.
        token = read_token()
    except TimeoutError:
        yield Finding("warning", "token", f"none came on standard input within {WAIT_S:g} s")
        return
    if token is not None:
        yield from check_token(token, settings.auth, verifier)


@bp.cli.group("quarantine", cls=click.Group)
def quarantine() -> None:
    """Read quarantined records, and send them on."""


@quarantine.command("list")
@config_argument
@_topic
@_user
@_json
@click.option("--content", is_flag=True, help="Also print each value as it was sent.")
def list_entries(
    config: Path | None, topic: str | None, user: str | None, as_json: bool, content: bool
) -> None:
    """Print the entries that have not been replayed, oldest first."""
    from app.config import load_settings
    from app.quarantine.rows import entry_row, open_backlog

    count = 0
    with _one_line_failures(), open_backlog(load_settings(config), topic, user) as backlog:
        for held in backlog:
            _print(entry_row(held, with_content=content), as_json)
            count += 1
    click.echo(f"In quarantine: {count}.", err=True)


@quarantine.command("replay")
@config_argument
@_topic
@_user
@_json
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@click.option(
    "--drop-ignored",
    is_flag=True,
    help="Also send values with members or trailing bytes that the schema has no place for.",
)
def replay(
    config: Path | None,
    topic: str | None,
    user: str | None,
    as_json: bool,
    dry_run: bool,
    drop_ignored: bool,
) -> None:
    """Send on the entries that fit their topic's latest schema. Exits with 1 if any is left."""
    from app.config import load_settings
    from app.quarantine.rows import open_backlog, open_replay, outcome_row

    left: Counter[bool] = Counter()
    with _one_line_failures():
        settings = load_settings(config)
        with (
            open_backlog(settings, topic, user) as backlog,
            open_replay(settings, drop_ignored=drop_ignored) as job,
        ):
            for outcome in job.rehearse(backlog) if dry_run else job.send(backlog):
                _print(outcome_row(outcome, dry_run=dry_run), as_json)
                left[outcome.run is None] += 1
    done = "Nothing was written. Ready" if dry_run else "Replayed"
    click.echo(f"{done}: {left[False]}. Left: {left[True]}.", err=True)
    sys.exit(1 if left[True] else 0)


def _print(row: dict[str, Any], as_json: bool) -> None:
    from app.quarantine.rows import as_text

    click.echo(json.dumps(row) if as_json else printable(as_text(row)))


@contextmanager
def _one_line_failures() -> Iterator[None]:
    from app.quarantine.rows import FAILURES

    try:
        yield
    except FAILURES as error:
        raise click.ClickException(printable(str(error))) from None
