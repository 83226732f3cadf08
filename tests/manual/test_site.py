"""The site that `./dev docs` has built, in headless Chromium."""

import functools
import http.server
import os
import re
import shutil
import threading

import pytest
from harness import ROOT

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)

SITE = ROOT / "build/site"


@pytest.fixture(scope="module")
def address():
    assert (SITE / "index.html").exists(), "run ./dev docs first"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=SITE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def page(address):
    """No test may see an error, miss a file or ask another host for anything."""
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    trouble = []

    def refuse(route):
        trouble.append(route.request.url)
        route.abort()

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, chromium_sandbox=os.getuid() != 0)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.route(lambda url: not url.startswith(address), refuse)
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("response", lambda reply: reply.status >= 400 and trouble.append(reply.url))
        yield page
    assert trouble == []


def test_the_search_finds_pages_and_the_python_api(page, address):
    page.goto(address)
    search, results = page.get_by_placeholder("Search"), page.locator(".md-search-result__link")
    for words, wanted in [("sbatch", "running/clusters/"), ("resume_path", "api/job/")]:
        search.clear()
        search.press_sequentially(words)
        found = results.and_(page.locator(f'[href*="{wanted}"]:visible')).first
        expect(found).to_be_visible()
    found.click()
    expect(page.locator("h1").last).to_contain_text("cairn.job")


def test_the_picture_and_an_example_are_reached_from_the_home_page(page, address):
    page.goto(address)
    page.get_by_role("link", name="concepts", exact=True).click()
    expect(page.locator("article img")).to_have_js_property("naturalWidth", 900)
    page.go_back()
    page.get_by_role("link", name="AN4 example").click()
    expect(page.locator("article")).to_contain_text("kind: ngram")


def test_no_page_loads_anything_from_another_host(address):
    loads = r"""(?:<(?!a |svg )\w+ [^>]*(?:src|href)=|url\(|@import )["']?(?:https?:)?//[^\s>]*"""
    files = [*SITE.rglob("*.html"), *SITE.rglob("*.css")]
    assert len(files) > 50
    assert [found for file in files for found in re.findall(loads, file.read_text())] == []
