"""Launches Chromium with no network access beyond loopback."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def launch_chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS)


@contextmanager
def open_page(browser, address, width=1400):
    """The page must raise no error, break no policy and fetch nothing from elsewhere."""
    errors = []
    with browser.new_page(viewport={"width": width, "height": 900}) as page:
        page.on("pageerror", errors.append)
        page.on(
            "console", lambda entry: "Content Security" in entry.text and errors.append(entry.text)
        )
        page.on(
            "request", lambda request: request.url.startswith(address) or errors.append(request.url)
        )
        page.goto(address)
        yield page
    assert errors == []
