"""Fixtures for the tests of the live page in Chromium. Screenshots are saved in each test's temporary directory."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.server_process import ServerProcess

CHROMIUM_OPTIONS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--metrics-recording-only",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_OPTIONS)


@pytest.fixture
def page(browser):
    """A tab. Teardown fails if a script in any tab threw an error, or if anything but loopback was requested."""
    context = browser.new_context(viewport={"width": 1200, "height": 800})
    context.set_default_timeout(60_000)
    requested_urls, page_errors = [], []
    context.on("request", lambda request: requested_urls.append(request.url))
    context.on("weberror", lambda error: page_errors.append(error.error))
    yield context.new_page()
    context.close()
    assert [url for url in requested_urls if not url.startswith("http://127.0.0.1:")] == page_errors == []


@pytest.fixture
def start_server(project):
    """A function that starts `zoo serve --watch-only`, which is stopped at teardown."""
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(ServerProcess(project, "--watch-only"))


@pytest.fixture
def save_screenshots(page, project):
    """A function that saves the page at desktop and phone width, and fails if it then scrolls sideways."""

    def save_at_both_widths(name):
        for suffix, width, color_scheme in ("phone", 390, "dark"), ("desktop", 1200, "light"):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=color_scheme)
            page.screenshot(path=project.home / f"{name}-{suffix}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width

    return save_at_both_widths
