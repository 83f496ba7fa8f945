"""The demo lab in Chromium."""

import io
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import xarray as xr
import zarr
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import zarrbase
from tests.conftest import need, start_server
from tests.support.programs import wait_until
from tests.support.provider import QUIET_MOCK, Provider

pytestmark = pytest.mark.slow

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def link_of(server):
    return wait_until(
        lambda: re.search(r"http\S+ticket=\S+", server.log.read_text()), server.process, server.log
    )[0]


@pytest.fixture
def demo(request, tmp_path, database):
    """On Postgres it is served under a prefix."""
    options = ["--demo", *["--prefix", "/lab/catalog"] * (database == "postgres")]
    with start_server(request, tmp_path, database, "directory", *options) as server:
        server.link, server.lab = link_of(server), zarrbase.connect(server.url, server.token)
        yield server


def in_browser(work, demo, *others):
    """On a thread, since Playwright leaves its event loop on the one that runs it."""

    def run():
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=program, args=QUIET).new_page()
            page.set_default_timeout(20_000)
            expect.set_options(timeout=20_000)
            page.on("pageerror", faults.append)
            page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
            page.on(
                "request", lambda r: r.url.startswith((demo.url, *others)) or faults.append(r.url)
            )
            work(page, demo)

    program, faults = need(shutil.which("chromium"), "Chromium"), []
    with ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()
    assert faults == []


def sign_in(page, demo):
    page.goto(f"{demo.url}/")
    page.get_by_label("Token").fill(demo.token)
    page.keyboard.press("Enter")
    expect(page.locator(".gallery img").first).to_have_js_property("complete", True)
    assert page.evaluate("document.cookie") == ""
    assert page.locator(".gallery img").first.evaluate("image => image.naturalWidth") > 100


def find_and_edit(page, demo):
    page.goto(f"{demo.url}/browse/climate")
    page.get_by_label("in climate").check()
    page.get_by_role("combobox", name="Search").fill("t")
    expect(page.get_by_role("option").first).to_have_text("title")
    page.goto(f"{demo.url}/search?q=annealed")
    page.keyboard.press("/")
    page.keyboard.press("End")
    page.keyboard.type(" and tempe")
    expect(page.get_by_role("option")).to_have_count(1)
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("≤ 5\n")
    expect(page.locator(".total")).to_have_text("6 datasets")
    page.get_by_role("link", name="Remove temperature").focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("Facets")).to_be_focused()
    page.get_by_role("link", name="Au 2").click()
    expect(page.locator(".total")).to_have_text("2 datasets")
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    assert download.value.path().read_text().splitlines()[2] == "xrd/run06,group,,,4.2,Au"
    page.get_by_role("link", name="Arrays and groups").click()
    page.locator("thead").get_by_text("temperature").click()
    page.locator("thead [aria-sort=ascending]").get_by_text("temperature").click()
    expect(page.locator("tbody th").first).to_have_text("xrd/run06/pattern")

    page.get_by_role("link", name="xrd/run06/pattern").click()
    expect(page.get_by_role("img", name="A line of")).to_be_visible()
    page.get_by_label("Edit gain").click()
    expect(page.locator("#editing textarea")).to_be_focused()
    page.locator("#editing textarea").fill("0.3")
    page.keyboard.press("Enter")
    expect(page.locator(".notice")).to_have_text("The attribute is saved.")
    gain = demo.lab.attrs("xrd/run06/pattern")["gain"]
    assert (type(gain), gain) == (np.float32, np.float32(0.3))

    page.get_by_text("Delete", exact=True).click()
    page.get_by_role("button", name="Move to the trash").click()
    expect(page.get_by_label("Restore xrd/run06/pattern")).to_be_visible()
    assert [node.name for node in demo.lab.ls("xrd/run06")] == ["frame"]
    page.get_by_label("Restore xrd/run06/pattern").click()
    expect(page.get_by_role("row", name="gain float32 0.3")).to_be_visible()


def read_a_map(page, demo):
    """What the screen shows under the pointer is what the array holds at those coordinates."""
    page.goto(f"{demo.url}/browse/climate/air_temperature")
    waiting = []
    page.get_by_role("img", name="An image of").wait_for()
    page.route("**/preview/**", lambda route: waiting.append(route), times=1)
    page.get_by_label("Index along time").fill("6")
    expect(page.locator(".preview")).to_have_attribute("aria-busy", "true")
    while not waiting:
        page.wait_for_timeout(20)
    waiting[0].continue_()
    expect(page).to_have_url(re.compile(r"\?at=6,0,0$"))
    page.reload()
    expect(page.locator(".slider output").first).to_have_text("2026-07-01")
    box = page.locator(".plane").bounding_box()
    rows = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=box))).convert("L")).mean(1)
    # The demo's failed sensor left a cold band from 11°N to 21°N.
    middle = np.arange(len(rows) // 4, len(rows) * 3 // 4)
    band = middle[rows[middle] < 100]
    equator = page.locator(".ticks.down line").nth(1).bounding_box()["y"] - box["y"]
    assert (equator - band[[-1, 0]]) / len(rows) * 180 == pytest.approx([10, 22], abs=1.5)
    page.mouse.move(box["x"] + box["width"] * 45.5 / 180, box["y"] + box["height"] * 37.5 / 90)
    expect(page.get_by_label("The value under")).to_have_text("lat 15 °N, lon 90 °E: 250.0 K")


def explore_an_image(page, demo):
    page.goto(f"{demo.url}/browse/microscopy/cells1")
    expect(page.locator(".scale-bar")).to_have_text("20 µm")
    page.get_by_label("Zoom in").click()
    expect(page.locator("figcaption")).to_contain_text("x: index 384 to 1,151")
    box = page.locator(".plane").bounding_box()
    page.mouse.move(x := box["x"] + 50, y := box["y"] + box["height"] - 50)
    page.mouse.down()
    page.mouse.move(x + box["width"] / 4, y, steps=2)
    page.mouse.up()
    expect(page.locator("figcaption")).to_contain_text(re.compile(r"x: index 19\d to"))
    page.get_by_label("GFP").uncheck()
    expect(page).to_have_url(re.compile(r"zoom=1&channels=0$"))
    page.locator(".plane").dblclick()
    expect(page.locator(".scale-bar")).to_have_text("5 µm")
    expect(page.get_by_label("The value under")).to_contain_text("DAPI")


def merge_undo_and_share(page, demo):
    def july():
        return zarr.open_array(demo.lab.store("climate/air_temperature"))[6, 52, 0]

    page.goto(f"{demo.url}/browse/climate")
    page.get_by_role("link", name="fix-july").click()
    expect(page.locator(".comparison img")).to_have_count(2)
    for label, verb, notice, is_cold in [
        ("Merge", "Merge it", "is merged", False),
        ("Undo this change", "Undo it", "is undone", True),
    ]:
        page.get_by_text(label, exact=True).first.click()
        page.get_by_role("button", name=verb).dblclick()
        expect(page.locator(".notice")).to_contain_text(notice)
        assert (july() == 250) == is_cold
    page.get_by_role("link", name="Sharing").click()
    page.get_by_label("What it is for").fill("a reviewer")
    page.get_by_role("button", name="Make a link").dblclick()
    expect(page.locator(".secret pre")).to_contain_text("/share/")
    page.goto(page.url)
    expect(page.get_by_text("a reviewer")).to_have_count(1)


def use_a_phone(page, demo):
    page.set_viewport_size({"width": 360, "height": 700})
    views = ["", "browse/ocean", "browse/microscopy/cells1", "history/xrd", "trash/", "tokens"]
    views += ["sharing/xrd", "branch/climate?name=fix-july", "search?layout=gallery"]
    for view, end in [
        *((view, "h1") for view in views),
        ("search?q=gain>0+and+exists+notes", "[data-label=notes]"),
        (f"search?q={'gain>0+and+' * 9}<", "mark"),
    ]:
        page.goto(f"{demo.url}/{view}")
        expect(page.get_by_text("Drawing…")).to_have_count(0)
        box = page.locator(end).first.bounding_box()
        widths = page.evaluate("document.documentElement.scrollWidth"), box["x"] + box["width"]
        assert max(widths) == 360, view


@pytest.mark.databases("sqlite", "postgres")
@pytest.mark.sampled(1)
def test_a_scientist_works_in_the_browser(demo):
    steps = sign_in, find_and_edit, read_a_map, explore_an_image, use_a_phone, merge_undo_and_share
    in_browser(lambda page, _: [step(page, demo) for step in steps], demo)


@pytest.mark.sampled(0)
def test_the_demo_is_real_data_and_never_added_to_a_catalog_in_use(demo):
    climate = xr.open_dataset(demo.lab.store("climate"), engine="zarrbase")
    assert climate.air_temperature.sel(lat=1).mean() > climate.air_temperature.sel(lat=89).mean()
    assert (demo.lab.linked("ocean")[0].files, len(demo.lab.validate("microscopy"))) == (3, 1)
    revision = demo.lab.delete("xrd", recursive=True)
    demo.stop()
    demo.start()
    assert link_of(demo) != demo.link
    assert demo.lab.revision() == revision


@pytest.mark.parametrize("by_link", [True, False])
@pytest.mark.sampled(1)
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


@QUIET_MOCK
def test_a_colleague_is_invited_and_signs_in_at_the_provider(request, tmp_path):
    def work(page, server):
        page.goto(zarrbase.connect(server.url, server.token).sign_in_link())
        page.get_by_role("link", name="People").click()
        page.get_by_label("A new user").fill("ana")
        page.get_by_role("button", name="Invite by a link").dblclick()
        page.goto(page.locator(".secret pre").text_content())
        page.get_by_role("button", name="Accept").click()
        page.get_by_label("Subject").fill("s1")
        page.keyboard.press("Enter")
        expect(page.locator(".who")).to_have_text("ana")
        page.get_by_role("button", name="Sign out").click()
        page.get_by_role("link", name="Sign in with").click()
        page.get_by_label("Subject").fill("s1")
        page.keyboard.press("Enter")
        expect(page.locator(".who")).to_have_text("ana")

    with (
        closing(Provider()) as provider,
        start_server(request, tmp_path, "sqlite", "directory", *provider.options) as server,
    ):
        in_browser(work, server, provider.url)
