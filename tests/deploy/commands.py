"""What the deployment tests run."""

import subprocess
from contextlib import suppress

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
