import os
from pathlib import Path

import pytest

from support.prerequisites import oracle, program
from tests.service.helpers import serving

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="package")
def url(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("page")) as address:
        yield address


@pytest.fixture(scope="package")
def browser():
    """Playwright runs an event loop in this thread, so it must stop before other tests start their own."""
    chromium, api = program("chromium"), oracle("playwright.sync_api")
    api.expect.set_options(timeout=120_000)
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, url):
    """Fails on a script's error, a breach of the content policy, and a request to any other place."""
    context = browser.new_context(base_url=url, viewport={"width": 1360, "height": 860})
    context.set_default_timeout(120_000)
    opened, problems = context.new_page(), []

    def logged(message):
        if message.type == "error" and "the server responded with a status of 4" not in message.text:
            problems.append(message.text)

    def requested(request):
        if not request.url.removeprefix("blob:").startswith("http://127.0.0.1:"):
            problems.append(request.url)

    opened.on("pageerror", lambda error: problems.append(error.stack))
    opened.on("console", logged)
    opened.on("request", requested)
    yield opened
    context.close()
    assert problems == []


@pytest.fixture
def look(page):
    """Checks that the screen fits a phone. With SCREENSHOTS set to a folder, also saves how it looks."""

    def check(name):
        wide = page.viewport_size
        for style, scheme, size in (("light", "light", wide), ("dark", "dark", wide), ("narrow", "light", None)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size(size or {"width": 400, "height": 800})
            assert page.evaluate("() => document.documentElement.scrollWidth - innerWidth") <= 0
            if folder := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=Path(folder, f"{name}-{style}.png"), full_page=not size)
        page.set_viewport_size(wide)

    return check
