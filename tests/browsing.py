"""Fixtures for the tests in Chromium."""

import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def tab(browser):
    """A page that fails its test on a console error, a missing file or a request to any host."""
    page, faults = browser.new_page(), []
    page.route("http*://**", lambda route: route.abort())
    page.on("requestfailed", lambda request: faults.append(request.url))
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def try_each_control():
    """Use each of an explorer's controls from the keyboard, and see the picture change."""

    def use(explorer):
        page, canvas = explorer.page, explorer.locator("canvas").first
        root = explorer.element_handle()
        look = "root.querySelector('canvas').toDataURL()"

        def press(selector, key):
            before = canvas.evaluate("canvas => canvas.toDataURL()")
            explorer.locator(selector).first.press(key)
            page.wait_for_function(f"([root, before]) => {look} !== before", arg=[root, before])

        press("[name=photo]", "ArrowDown")
        press("[name=opacity]", "ArrowRight")
        press("[name=refine]", "Enter")
        press("[name=refine]", "Enter")
        press("[name=view]", "ArrowDown")
        press("[name=temperature]", "End")
        press("[name=temperature]", "PageDown")
        press("[name=noise]", "Enter")
        press("[name=calm]", "Enter")
        classes = explorer.locator(".classes").first.inner_html()
        press("[type=checkbox]", "Space")
        assert explorer.locator(".classes").first.inner_html() != classes

        readouts = set()
        for key in ("ArrowLeft", "ArrowUp", "ArrowRight"):
            canvas.press(key)
            readouts.add(explorer.locator(".readout").first.inner_text())
        assert len(readouts) == 3
        assert all("%" in text for text in readouts)

    return use
