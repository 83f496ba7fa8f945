"""The demo lab in Chromium."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
from playwright.sync_api import expect, sync_playwright

import zarrbase
from tests.conftest import need, start_server
from tests.support.programs import wait_until

pytestmark = pytest.mark.slow

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def link_of(server):
    return wait_until(
        lambda: re.search(r"http\S+ticket=\S+", server.log.read_text()), server.process, server.log
    )[0]


@pytest.fixture
def demo(request, tmp_path, database):
    with start_server(request, tmp_path, database, "directory", "--demo") as server:
        server.link, server.lab = link_of(server), zarrbase.connect(server.url, server.token)
        yield server


def in_browser(work, demo):
    """On a thread, since Playwright leaves its event loop on the one that runs it."""

    def run():
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=program, args=QUIET).new_page()
            page.set_default_timeout(20_000)
            expect.set_options(timeout=20_000)
            page.on("pageerror", faults.append)
            page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
            page.on("request", lambda r: r.url.startswith(demo.url) or faults.append(r.url))
            work(page, demo)

    program, faults = need(shutil.which("chromium"), "Chromium"), []
    with ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()
    assert faults == []


def find_and_edit(page, demo):
    page.goto(demo.url)
    page.get_by_label("Token").fill(demo.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="microscopy")).to_be_visible()
    assert page.evaluate("document.cookie") == ""

    page.keyboard.type("/tempe")
    expect(page.get_by_role("option")).to_have_count(1)
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("< 5\n")
    expect(page.locator(".total")).to_have_text("12 matches")
    page.get_by_role("link", name="Au 4").click()
    expect(page.locator(".total")).to_have_text("4 matches")
    page.locator("thead").get_by_text("temperature").click()
    page.locator("thead [aria-sort=ascending]").get_by_text("temperature").click()
    expect(page.locator("tbody th").first).to_have_text("xrd/run06/pattern")

    page.get_by_role("link", name="xrd/run06/pattern").click()
    expect(page.get_by_role("img", name="A line of")).to_be_visible()
    page.get_by_label("Edit gain").click()
    expect(page.locator("#editing textarea")).to_be_focused()
    page.locator("#editing textarea").fill("0.3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("The attribute is saved.")
    gain = demo.lab.attrs("xrd/run06/pattern")["gain"]
    assert (type(gain), gain) == (np.float32, np.float32(0.3))

    page.get_by_text("Delete", exact=True).click()
    page.get_by_role("button", name="Move to the trash").click()
    expect(page.get_by_label("Restore xrd/run06/pattern")).to_be_visible()
    assert [node.name for node in demo.lab.ls("xrd/run06")] == ["frame"]
    page.get_by_label("Restore xrd/run06/pattern").click()
    expect(page.get_by_role("row", name="gain float32 0.3")).to_be_visible()


def slide_and_narrow(page, demo):
    page.goto(demo.link)
    page.goto(f"{demo.url}/browse/microscopy/cells1")
    image = page.get_by_role("img", name="An image of")
    first = image.get_attribute("src")
    for _ in range(3):
        page.get_by_role("slider").press("ArrowRight")
    expect(page).to_have_url(re.compile(r"\?at=3,0,0$"))
    fourth = image.get_attribute("src")
    page.reload()
    assert first != fourth == image.get_attribute("src")
    assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") == 288

    page.set_viewport_size({"width": 360, "height": 700})
    views = ("browse/xrd", "browse/xrd/run01/frame", "history/xrd", "trash/", "sharing/xrd")
    for view in (*views, "search?q=gain>0", "search?q=<", "tokens"):
        page.goto(f"{demo.url}/{view}")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, view


@pytest.mark.parametrize("work", [find_and_edit, slide_and_narrow])
def test_a_scientist_works_in_the_browser(demo, work):
    in_browser(work, demo)


def test_the_demo_is_real_data_and_never_added_to_a_catalog_in_use(demo):
    climate = xr.open_dataset(demo.lab.store("climate"), engine="zarrbase")
    assert climate.air_temperature.sel(lat=1).mean() > climate.air_temperature.sel(lat=89).mean()
    revision = demo.lab.delete("xrd", recursive=True)
    demo.stop()
    demo.start()
    assert link_of(demo) != demo.link
    assert demo.lab.revision() == revision


@pytest.mark.parametrize("by_link", [True, False])
def test_going_back_to_a_draft_does_not_overwrite_a_colleagues_edit(own_server, own_lab, by_link):
    own_lab.store("g").store_meta("zarr.json", {"zarr_format": 3, "node_type": "group"})
    own_lab.attrs("g")["note"] = "first"

    def work(page, server):
        page.goto(own_lab.sign_in_link("g"))
        if by_link:
            page.get_by_label("Edit note").click()
        else:
            page.goto(f"{server.url}/browse/g?edit=%22note%22")
        page.locator("#editing textarea").fill("my draft")
        page.get_by_role("link", name="History").click()
        expect(page.get_by_role("heading", name="Changes")).to_be_visible()
        own_lab.attrs("g")["note"] = "theirs"
        page.go_back()
        expect(page.locator("#editing textarea")).to_have_value("my draft")
        page.locator("#editing").get_by_role("button", name="Save").click()
        expect(page.get_by_role("alert")).to_contain_text("Not saved")

    in_browser(work, own_server)
    assert own_lab.attrs("g")["note"] == "theirs"
