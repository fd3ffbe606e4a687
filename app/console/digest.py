"""The `digest` command, which sends each project's staff the day's call list."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

import click
from apprise import Apprise, NotifyFormat

from app.config import ConfigError, ConsoleSettings, load_settings
from app.config.console import Recipient, duration_ms, matches
from app.console.attention import DEFAULT_SILENCE, REASONS, Assessment, Attention
from app.console.caches import LocalCaches
from app.console.wording import LABELS, counted, findings, sentences
from app.terminal import config_argument, printable
from workers.topics.shared import SharedTopicError

_MAX_LISTED = 50
_CANNOT_TELL = (
    "Sluicegate cannot tell who needs a call",
    "Kafka cannot be read, so there is no list today. Tell the platform's operator.",
)
#: What a chat service could read as markup, a mention or a link: all but letters, digits and plain
#: punctuation, and also a dot before a letter and a colon before anything but a space.
_UNSAFE = re.compile(r"[^\w ,.:()-]|\.(?=[^\W\d])|:(?=\S)")


@click.command("digest")
@config_argument
@click.option("--dry-run", is_flag=True, help="Print the messages, and send nothing.")
def digest(config: Path | None, dry_run: bool) -> None:
    """Send each project's staff the day's call list, to the addresses in console.notify.

    Exits with 1 if a message could not be made or sent.
    """
    settings = load_settings(config)
    console = settings.console
    if not (console.notify or dry_run):
        raise ConfigError("console.notify names nobody. To see the list, use --dry-run.")
    services = [notifier(at, each) for at, each in enumerate(console.notify)]
    caches, failures = LocalCaches(settings), []
    try:
        caches.read_once()
        attention = Attention(caches, duration_ms(DEFAULT_SILENCE), is_rehearsal=False)
    except SharedTopicError as error:
        # Staff would take a missing message for good news.
        attention, failures = None, [error.with_advice]
    caches.print_errors()
    for at, recipient in enumerate(console.notify or [Recipient("")]):
        to = f"console.notify[{at}]" if console.notify else "nobody"
        messages = list(_messages(attention, console, recipient)) if attention else [_CANNOT_TELL]
        if not messages:
            failures.append(f"No project matches that of {to}, so it gets nothing.")
        for title, body in messages:
            if dry_run:
                click.echo(f"To {to}\n{title}\n\n{body}\n")
            elif services[at].notify(body, title, body_format=NotifyFormat.TEXT):
                click.echo(f"Sent to {to}: {title}")
            else:
                failures.append(f"Not sent to {to}: {title}.")
    if failures:
        raise click.ClickException(printable(" ".join(failures)))


def notifier(at: int, recipient: Recipient) -> Apprise:
    service = Apprise()
    if not service.add(recipient.url):
        raise ConfigError(f"console.notify[{at}].url is not a URL that Apprise can use")
    return service


def _messages(
    attention: Attention, console: ConsoleSettings, recipient: Recipient
) -> Iterator[tuple[str, str]]:
    """Yield the title and the body for each of the recipient's projects."""
    for project in attention.projects:
        if not (project and matches(project, recipient.project)):
            continue
        active = [
            each for each in attention.assess(project) if each.who.name.user and not each.left
        ]
        # A project in which nobody takes part is reported only to those who name it.
        if not (active or project == recipient.project):
            continue
        to_call = [each for each in active if each.needs_call]
        counts = Counter(reason for each in to_call for reason in each.reasons)
        parts = [
            "\n".join(attention.warnings),
            "\n".join(f"{LABELS[each]}: {counts[each]:,}" for each in REASONS if counts[each]),
            "\n".join(_lines(to_call, attention.now_ms)) if recipient.with_ids else "",
            _link(console, project),
        ]
        title = (
            f"{_inert(project)}: {len(to_call):,} of {counted(len(active), 'participant')} to call"
        )
        caveat = ", as far as is known" if attention.warnings else ""
        yield title + caveat, "\n\n".join(filter(None, parts))


def _lines(to_call: list[Assessment], now_ms: int) -> Iterator[str]:
    for each in to_call[:_MAX_LISTED]:
        yield _inert(f"{each.who.name.user} - {sentences(findings(each, now_ms))}")
    if len(to_call) > _MAX_LISTED:
        yield f"And {len(to_call) - _MAX_LISTED:,} more."


def _link(console: ConsoleSettings, project: str) -> str:
    if console.origin is None:
        return "The list is in the console."
    return f"The list: {console.origin}{console.prefix}/project?{urlencode({'project': project})}"


def _inert(text: str) -> str:
    """Percent-encode each character that a mail or chat program might act on, so @ becomes %40."""
    return _UNSAFE.sub(lambda found: "".join(f"%{b:02X}" for b in found[0].encode()), text)
