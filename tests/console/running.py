"""`sluicegate console` as a process, and nginx to put in front of it."""

import os
import re
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import requests

from tests.ops.operator import SLUICEGATE
from tests.support.daemon import Daemon, accepts_connections
from tests.support.tools import require


@dataclass(frozen=True)
class Console:
    daemon: Daemon
    #: As it was printed.
    link: str

    @property
    def url(self):
        return self.link.partition("?")[0].rstrip("/")

    @property
    def secret(self):
        return self.link.partition("?secret=")[2]

    def is_loaded(self):
        with suppress(requests.RequestException):
            return requests.get(f"{self.url}/health", timeout=30).json()["loaded"]
        return False


@contextmanager
def running_console(config, *options, wait_s=60, env=None):
    log = config.with_suffix(".console.log")
    log.unlink(missing_ok=True)
    daemon = Daemon(
        [SLUICEGATE, "console", str(config), *options], log, env=os.environ | (env or {})
    )
    try:
        daemon.wait_until(lambda: "The console is at" in log.read_text(), timeout_s=60)
        console = Console(daemon, re.search(r"is at (\S+)", log.read_text())[1])
        if wait_s:
            daemon.wait_until(console.is_loaded, timeout_s=wait_s)
        yield console
    finally:
        daemon.kill()


@contextmanager
def nginx_with(home, port, lines):
    """Run nginx with these lines in its `http` block. They must make it listen on the port."""
    kinds = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    paths = "".join(f"{kind}_temp_path {home}/{kind};" for kind in kinds)
    whole = f"pid {home}/nginx.pid; events {{}} http {{ access_log off; {paths}\n{lines} }}"
    (home / "nginx.conf").write_text(whole)
    directives = "daemon off; user root;" if os.geteuid() == 0 else "daemon off;"
    command = [require("nginx"), "-e", "stderr", "-c", str(home / "nginx.conf"), "-g", directives]
    daemon = Daemon(command, home / "nginx.log")
    try:
        daemon.wait_until(lambda: accepts_connections(port), timeout_s=30)
        yield
    finally:
        daemon.kill()
