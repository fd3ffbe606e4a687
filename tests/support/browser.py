"""Headless Chromium, which reaches nothing but loopback."""

from contextlib import contextmanager

from tests.support.gateway import wait_for
from tests.support.tools import require, unavailable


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
