"""`sluicegate console` as a process, nginx to put in front, and Chromium to look with."""

import os
import re
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import requests

from tests.ops.operator import SLUICEGATE
from tests.support.daemon import Daemon, accepts_connections
from tests.support.gateway import wait_for
from tests.support.tools import require, unavailable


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


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get(url)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.innerText)"
        return [" ".join(text.split()) for text in self.driver.execute_script(script, selector)]

    def wait_for(self, selector, expected):
        wait_for(lambda: self.texts(selector) == expected, f"{selector} to be {expected}", 40)

    def press(self, *keys):
        for key in keys:
            self.driver.switch_to.active_element.send_keys(key)

    def update(self):
        """Have the page refresh itself now, as it does every few seconds."""
        self.driver.execute_async_script("update().finally(arguments[0])")

    def all_cookies(self):
        return self.driver.execute_cdp_cmd("Storage.getCookies", {})["cookies"]

    @contextmanager
    def second_tab(self):
        first = self.driver.current_window_handle
        self.driver.switch_to.new_window("tab")
        try:
            yield
        finally:
            self.driver.close()
            self.driver.switch_to.window(first)

    def reset(self, width=1280):
        self.open("about:blank")
        self.driver.execute_cdp_cmd("Network.clearBrowserCookies", {})
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.get_log("browser")


@contextmanager
def chromium(downloads):
    try:
        from selenium import webdriver
    except ImportError:
        unavailable("selenium is not installed (requirements-dev.txt)")
    options = webdriver.ChromeOptions()
    options.binary_location = require("chromium")
    for flag in (
        "--headless=new",
        # Containers and root have no sandbox, and the browser sees only our own pages.
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(require("chromedriver"))) as driver:
        yield Browser(driver)
