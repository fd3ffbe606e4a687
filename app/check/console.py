"""Tries the services that only the console uses."""

from collections.abc import Iterator

from app.auth.key_fetching import discover_keys
from app.auth.signing_keys import KeySetError
from app.check.finding import Finding
from app.config import ConsoleSettings
from app.fetch import FetchError
from app.roster.portal import AUDIENCE, SCOPES, PortalError, fetch_roster


def check_console(console: ConsoleSettings) -> Iterator[Finding]:
    if console.oidc:
        try:
            discover_keys(console.oidc.issuer)
        except (KeySetError, FetchError) as error:
            fix = "Correct console.oidc.issuer. For ManagementPortal, use console.portal instead."
            yield Finding("problem", "console login", f"{console.oidc.issuer}: {error}", fix)
        else:
            yield Finding("ok", "console login", f"{console.oidc.issuer} is an OpenID provider")
    if console.portal:
        try:
            projects = fetch_roster(console.portal).projects
        except PortalError as error:
            fix = (
                "Correct console.portal. Its client needs the grant client_credentials, the "
                f"resource {AUDIENCE} and the scopes {SCOPES}."
            )
            yield Finding("problem", "roster", f"{console.portal.url}: {error}", fix)
        else:
            enrolled = sum(len(project.subjects) for project in projects.values())
            yield Finding("ok", "roster", f"projects: {len(projects)}, participants: {enrolled}")
