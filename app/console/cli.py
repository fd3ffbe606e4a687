"""The `status` and `console` commands."""

from functools import partial
from pathlib import Path

import click

from app.config import load_settings
from app.config.console import duration_ms
from app.console.server import serve
from app.console.status import Filter, print_status
from app.terminal import config_argument


@click.command("status")
@config_argument
@click.option("--project", help="Only this project.")
@click.option("--user", help="Only this user, with a row for each source and topic.")
@click.option("--attention", is_flag=True, help="Only participants who need a call.")
@click.option(
    "--silent",
    metavar="TIME",
    help="Only participants who, or some of whose data, went silent this long ago, such as 24h.",
)
@click.option(
    "--stuck", is_flag=True, help="Only uploads that are being refused. With --silent, either."
)
@click.option(
    "--rehearsal/--no-rehearsal",
    default=None,
    help="Only what rehearsing gateways saw, or only real traffic.",
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print one JSON object for each project, user, source and topic.",
)
def status(
    config: Path | None,
    project: str | None,
    user: str | None,
    attention: bool,
    silent: str | None,
    stuck: bool,
    rehearsal: bool | None,
    as_json: bool,
) -> None:
    """Show whose data is arriving, and who needs a call and why."""
    try:
        silence_ms = None if silent is None else duration_ms(silent)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--silent") from None
    chosen = Filter(project, user, silence_ms, stuck, attention, rehearsal)
    print_status(load_settings(config), chosen, as_json=as_json)


@click.command("console")
@config_argument
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Overrides console.address. 0 takes a free one."
)
@click.option("--label", help="A notice for the top of every page, such as 'Staging'.")
def console(config: Path | None, port: int | None, label: str | None) -> None:
    """Serve web pages that show who needs a call, and each participant's data by day."""
    serve(partial(load_settings, config), port, label)
