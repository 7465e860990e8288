"""Real Chromium. A test file shares one browser, and each page has storage of its own."""

import os
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from sim.errors import SimError
from sim.harness.browser import chromium

PATIENCE_MS = 30_000
expect.set_options(timeout=PATIENCE_MS)


# No wider, since no other test can run an event loop while Playwright's is open.
@pytest.fixture(scope="module")
def browser():
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(chromium())
        except SimError as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
        yield opened


@pytest.fixture
def new_page(browser):
    """new_page(width, height, **context_options). An uncaught error in any of its pages fails the test."""
    contexts, errors = [], []

    def open_page(width=1100, height=760, **options):
        context = browser.new_context(
            viewport={"width": width, "height": height}, **{"locale": "en"} | options
        )
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda error: errors.append(error.error.stack or error.error.message))
        contexts.append(context)
        return context.new_page()

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
