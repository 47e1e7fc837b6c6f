import shutil

import pytest


@pytest.fixture(scope="module")
def tab():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(offline=True, bypass_csp=True)
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Open a page. Its own policy is bypassed, so that any request it makes is seen."""
    path, requests = tmp_path / "page.html", set()

    def note(request):
        requests.add(request.url)

    def show(html, width=1280):
        path.write_text(html, encoding="utf-8")
        tab.set_viewport_size({"width": width, "height": 700})
        tab.goto(path.as_uri())
        return tab

    tab.on("request", note)
    yield show
    tab.remove_listener("request", note)
    assert requests == {path.as_uri()}
