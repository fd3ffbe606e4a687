"""Tries the console's roster and the addresses of its digest."""

from collections.abc import Collection, Iterator

from app.check.finding import Fault, Finding, untrusted
from app.config import ConfigError, ConsoleSettings
from app.config.console import Recipient, matches
from app.roster.portal import AUDIENCE, SCOPES, PortalError, fetch_roster


def check_console(console: ConsoleSettings, *, send_test: bool) -> Iterator[Finding]:
    if console.portal:
        try:
            projects = fetch_roster(console.portal).projects
        except PortalError as error:
            text = f"{console.portal.url}: {error}"
            refused = Fault.ROSTER_UNAVAILABLE.found("roster", text, AUDIENCE, SCOPES)
            yield untrusted("roster", text) or refused
        else:
            enrolled = sum(len(project.subjects) for project in projects.values())
            yield Finding("ok", "roster", f"projects: {len(projects)}, participants: {enrolled}")
            yield from _unmatched_projects(console, projects)
    for at, recipient in enumerate(console.notify):
        yield _notify(at, recipient, send_test)


def _unmatched_projects(console: ConsoleSettings, projects: Collection[str]) -> Iterator[Finding]:
    """`console.expect` ignores letter case, and `console.notify` does not."""
    expect = [each.project.lower() for each in console.expect], [p.lower() for p in projects]
    notify = [each.project for each in console.notify], projects
    for key, (patterns, names) in (("expect", expect), ("notify", notify)):
        for at, pattern in enumerate(patterns):
            if pattern != "*" and not any(matches(name, pattern) for name in names):
                text = f"console.{key}[{at}] matches no project with {pattern}"
                yield Fault.UNMATCHED_PATTERN.found("roster", text)


def _notify(at: int, recipient: Recipient, send_test: bool) -> Finding:
    """Mail and chat services have no way to try an address but to send to it."""
    # Apprise is slow to load, and most files have no use for it.
    from app.console.digest import notifier

    name = f"console.notify[{at}]"
    try:
        service = notifier(at, recipient)
    except ConfigError as error:
        return Fault.INVALID_SETTING.found("digest", str(error))
    if not send_test:
        return Finding("ok", "digest", f"{name} is a valid URL. To send to it, add --notify")
    if service.notify("The daily call list will come to this address.", "A test of Sluicegate"):
        return Finding("ok", "digest", f"a test message was sent to {name}")
    return Fault.NOTIFY_FAILED.found("digest", f"a test message could not be sent to {name}")
