"""The real console, running over the demo's broker."""

import os
import subprocess
import sys
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

import click

from app.demo.stage import Stage, own_command
from app.demo.study import PROJECT

_LABEL = "Demo with a simulated study"


@contextmanager
def running_console(scene: Stage) -> Iterator[str]:
    """Yield the secret link to the study's page."""
    command, environ = own_command("app")
    command += ["console", str(scene.config_file), "--port", "0", "--label", _LABEL]
    log_file = scene.log_file.with_name("console.log")
    with log_file.open("wb") as log:
        console = subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, stderr=log)
    with console:
        try:
            assert console.stdout
            link = console.stdout.readline().decode().strip().rpartition(" ")[2]
            if not link:
                raise click.ClickException(f"The console did not start:\n{log_file.read_text()}")
            yield link.replace("/?", f"/project?{urlencode({'project': PROJECT})}&")
        finally:
            console.terminate()
            console.wait()


def open_in_browser(link: str) -> None:
    """Open the link only on a desktop. Elsewhere, a text browser would take over the terminal."""
    has_desktop = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if has_desktop and sys.stdout.isatty():
        webbrowser.open(link)
