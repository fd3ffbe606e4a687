"""What the deployment tests run."""

import re
import subprocess
from contextlib import suppress
from urllib.parse import urljoin

import requests


def run(*command, **options):
    """Return the output of a command that must succeed."""
    words = [str(word) for word in command]
    options = {"stdin": subprocess.DEVNULL, "timeout": 600} | options
    result = subprocess.run(words, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{words}:\n{result.stdout}{result.stderr}"
    return result.stdout


def answers(url):
    with suppress(requests.RequestException):
        return requests.get(url, timeout=10).ok
    return False


def console_session(console):
    """Follow the link that a console prints. Returns the logged-in session and the base URL."""
    link = re.compile(r"(http://\S+/)\?secret=\S+")
    console.wait_until(lambda: link.search(console.log.read_text()), timeout_s=60)
    found, session = link.search(console.log.read_text()), requests.Session()
    session.get(found[0], timeout=60)
    return session, found[1]


def participant_page(console):
    """Wait for the console's page about the participant of the issuer's default token."""
    session, url = console_session(console)

    def page():
        return session.get(f"{url}participant?project=radar&user=u-1", timeout=30)

    console.wait_until(lambda: "s-1" in page().text, timeout_s=60)
    text = page().text
    assets = re.findall(r'"(/static/[^"]+)"', text)
    assert assets and all(session.get(urljoin(url, path), timeout=30).ok for path in assets)
    return text
