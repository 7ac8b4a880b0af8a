import pytest
from playwright.sync_api import sync_playwright

from tests.conftest import tool


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=flags)


@pytest.fixture
def visit(browser):
    """Opens an address in a page that notes its faults and its requests."""
    pages = []

    def open_page(url, **options):
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | options)
        page.set_default_timeout(60_000)
        page.faults, page.requests_made = [], []
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("request", lambda request: page.requests_made.append(request.url))
        pages.append(page)
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.close()
