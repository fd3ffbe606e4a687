"""The `check` command."""

import logging
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

import click

from app.auth import Verifier
from app.check.auth import check_token
from app.check.finding import Finding
from app.check.proposal import check_proposal
from app.check.services import check_services
from app.check.token_input import WAIT_S, read_token
from app.config import ConfigError, Settings, load_settings
from app.terminal import config_argument, printable


@click.command("check")
@config_argument
@click.option(
    "--schema",
    type=click.Path(path_type=Path),
    help="Only say what would become of each version if this Avro schema were registered.",
)
@click.option(
    "--subject",
    "subjects",
    multiple=True,
    help="A subject or topic for --schema. By default, all that hold a type of the same name.",
)
@click.option(
    "--reference",
    "references",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A file that defines a type which --schema uses. Give them in dependency order.",
)
@click.option("--all", "in_full", is_flag=True, help="Do not shorten long lists of names.")
def check(
    config: Path | None,
    schema: Path | None,
    subjects: tuple[str, ...],
    references: tuple[Path, ...],
    in_full: bool,
) -> None:
    """Try the settings, Kafka, every schema version and the key sources.

    A token on standard input is judged too. Exits with 1 if there is a problem.
    """
    if (subjects or references) and not schema:
        raise click.UsageError("--subject and --reference need --schema.")
    if config and re.search(r"eyJ[\w-]+\.eyJ", str(config)):
        raise click.UsageError("Give the token on standard input, not as an argument.")
    # The findings already report what these warnings would say.
    logging.getLogger("app.auth").setLevel(logging.ERROR)
    try:
        settings = load_settings(config)
    except ConfigError as error:
        _report(
            [Finding("problem", "configuration", str(error), "Correct this, then check again.")]
        )
    if schema:
        _report(check_proposal(settings, schema, references, subjects, in_full=in_full))
    _report(_findings(settings, in_full))


def _report(findings: Iterable[Finding]) -> NoReturn:
    levels: Counter[str] = Counter()
    for finding in findings:
        levels[finding.level] += 1
        click.echo(printable(f"{finding.level:<8} {finding.part}: {finding.text}"))
        if finding.fix:
            click.echo(printable(f"{'':<8} {finding.fix}"))
    click.echo(f"Problems: {levels['problem']}. Warnings: {levels['warning']}.")
    sys.exit(1 if levels["problem"] else 0)


def _findings(settings: Settings, in_full: bool) -> Iterator[Finding]:
    verifier = Verifier(settings.auth)
    yield from check_services(settings, verifier, in_full=in_full)
    try:
        # The token is read last, to give a command that pipes it in the most time.
        token = read_token()
    except TimeoutError:
        yield Finding("warning", "token", f"none came on standard input within {WAIT_S:g} s")
        return
    if token is not None:
        yield from check_token(token, settings.auth, verifier)
