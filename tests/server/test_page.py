"""The server in a subprocess, and its page in Chromium."""

import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_works_at_phone_width_and_server_stops_cleanly(shop):
    command = [sys.executable, "-m", "lacunary", "links", "serve", shop.directory / "model", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = server.stderr.readline().split()[-1]
            assert address.startswith("http://127.0.0.1:")
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                check_page(browser.new_page(viewport={"width": 375, "height": 700}), address, shop)
        finally:
            server.send_signal(signal.SIGTERM)
        assert (server.stderr.read(), server.wait(30)) == ("", 0)


def check_page(page, address, shop):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    expect.set_options(timeout=60_000)
    page.goto(address)
    expect(page.locator("#list-title")).to_have_text("Popular")
    popular = page.locator("#list").inner_text()

    page.fill("#search", "<img")
    expect(page.locator("#targets button")).to_have_text(["<img src=x onerror=document.title=1> & co"])
    page.click("#targets button")
    expect(page.locator("#list-title")).to_have_text("For this visit")
    expect(page.locator("#list")).to_contain_text("because you bought <img")
    expect(page.locator("#similar li")).to_have_count(10)
    assert page.locator("#list").inner_text() != popular
    assert (page.locator("img").count(), page.title()) == (0, "lacunary: bought")

    page.click("#visit button")
    page.fill("#search", "C7")
    page.get_by_role("button", name="C7", exact=True).click()
    expect(page.locator("#list li").first).to_contain_text(shop.model.recommend(1, sources=["C7"])["name"][0])
    expect(page.locator("#history li").first).to_contain_text("bought")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert all(url.startswith((address, "data:")) for url in requests)
