"""The `check` command."""

import json
import logging
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from app.auth import Verifier
from app.check.auth import check_token
from app.check.finding import Fault, Finding
from app.check.proposal import check_proposal
from app.check.services import check_services
from app.check.token_input import WAIT_S, read_token
from app.config import ConfigError, Settings, load_settings
from app.terminal import config_argument, printable

_MAX_COMMAND_CHARS = 1000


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
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each finding.")
@click.option("--notify", is_flag=True, help="Send a test message to each of console.notify.")
def check(
    config: Path | None,
    schema: Path | None,
    subjects: tuple[str, ...],
    references: tuple[Path, ...],
    in_full: bool,
    as_json: bool,
    notify: bool,
) -> None:
    """Try the settings, Kafka, the topics, the schemas, the key sources and the console's login.

    A token on standard input is judged too. Exits with 1 if there is a problem.
    """
    if (subjects or references) and not schema:
        raise click.UsageError("--subject and --reference need --schema.")
    if config and re.search(r"eyJ[\w-]+\.eyJ", str(config)):
        raise click.UsageError("Give the token on standard input, not as an argument.")
    # The findings already report what these warnings would say.
    logging.getLogger("app.auth").setLevel(logging.ERROR)
    in_full |= as_json
    findings: Iterable[Finding]
    try:
        settings = load_settings(config)
    except ConfigError as error:
        findings = [Fault.INVALID_SETTING.found("configuration", str(error))]
    else:
        if schema:
            findings = check_proposal(settings, schema, references, subjects, in_full=in_full)
        else:
            findings = _findings(settings, in_full, notify)
    levels: Counter[str] = Counter()
    for finding in findings:
        levels[finding.level] += 1
        for line in [json.dumps(finding._asdict())] if as_json else _lines(finding, in_full):
            click.echo(printable(line))
    click.echo(f"Problems: {levels['problem']}. Warnings: {levels['warning']}.", err=as_json)
    sys.exit(1 if levels["problem"] else 0)


def _lines(finding: Finding, in_full: bool) -> Iterator[str]:
    yield f"{finding.level:<8} {finding.part}: {finding.text}"
    if finding.fix:
        yield f"{'':<8} {finding.fix}"
    for command in finding.commands:
        is_shown = in_full or len(command) <= _MAX_COMMAND_CHARS
        yield f"{'':<8} {command if is_shown else 'The command for this is long: see --all.'}"


def _findings(settings: Settings, in_full: bool, send_test: bool) -> Iterator[Finding]:
    verifier = Verifier(settings.auth)
    yield from check_services(settings, verifier, in_full=in_full, send_test=send_test)
    try:
        # The token is read last, to give a command that pipes it in the most time.
        token = read_token()
    except TimeoutError:
        yield Fault.TOKEN_NOT_READ.found(
            "token", f"none came on standard input within {WAIT_S:g} s"
        )
        return
    if token is not None:
        yield from check_token(token, settings, verifier)
