"""The demo in headless Chromium. Set HF_IOD_SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import hf_iod
from hf_iod.data.shapes import write_shapes
from hf_iod.webapp import views
from hf_iod.webapp.app import build_app, launch
from hf_iod.webapp.served import Served
from tests.support.tools import learn, snapshot

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
NAME = "<b>x</b>|y"
expect.set_options(timeout=60_000)


def renamed(data):
    for labels in data.rglob("*.json"):
        labels.write_text(labels.read_text().replace("star", NAME))
    return data


@pytest.fixture(scope="module")
def folder(tmp_path_factory, base, second_look):
    home = tmp_path_factory.mktemp("demo")
    data = renamed(
        write_shapes(home / "data", {"train": 80, "test": 8}, size_wh=(128, 128), most=1)
    )
    learn(data, home / "model", base, classes="disc,square,triangle")
    learn(data, home / "model", base)
    return home


@pytest.fixture(scope="module")
def visit(folder):
    app = build_app(Served(folder / "model"), teach=True)
    address = launch(app, server_name="127.0.0.1", prevent_thread_lock=True, quiet=True)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)

        def page(width=1200):
            opened = browser.new_context(viewport={"width": width, "height": 900}).new_page()
            opened.set_default_timeout(60_000)
            opened.route(lambda url: not url.startswith(address), lambda route: route.abort())
            opened.goto(address)
            return opened

        yield page
    app.close()


def upload(page, element, path):
    page.locator(f"#{element} input[type=file]").set_input_files(path)


def choose(page, label, option):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option).click()


def keep(page, name):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if home := os.environ.get("HF_IOD_SCREENSHOTS"):
        page.wait_for_timeout(1000)
        page.screenshot(path=Path(home, f"{name}.png"), full_page=True)


def test_two_visitors_on_two_revisions(visit, folder):
    earlier, later = visit(), visit(390)
    choose(earlier, "Revision", "task-1")
    for page in (earlier, later):
        page.get_by_label("number input for Threshold").fill("0.15")
        upload(page, "upload", folder / "data" / "train" / "train-0003.jpg")
    expect(earlier.locator("#first-table")).to_contain_text("unknown")
    expect(later.locator("#first-table")).to_contain_text(NAME)
    expect(earlier.locator("#first-table")).not_to_contain_text(NAME)
    assert later.locator("#first-table b").count() == 0
    choose(earlier, "Compare with", "task-2")
    expect(earlier.locator("#second-table")).to_contain_text(NAME)
    expect(earlier.locator("#second-picture img")).to_be_visible()
    keep(earlier, "detect")
    keep(later, "detect-phone")

    later.get_by_role("tab", name="History").click()
    expect(later.locator("#history")).to_contain_text(NAME)
    assert later.locator("#history b").count() == 0
    keep(later, "history-phone")


def test_teaching_a_copy_and_files_that_are_not_what_they_should_be(visit, folder, tmp_path):
    page, before = visit(), snapshot(folder / "model")
    (tmp_path / "notes.jpg").write_text("not a picture")
    upload(page, "upload", tmp_path / "notes.jpg")
    expect(page.locator("#first-table")).to_contain_text("notes.jpg: not an image")

    page.get_by_role("tab", name="Teach").click()
    page.get_by_role("button", name="Learn").click()
    expect(page.locator("#report")).to_contain_text("Upload a zip file first")
    data = write_shapes(
        tmp_path / "data", {"train": 24, "test": 4}, ["hexagon"], (128, 128), most=1
    )
    upload(page, "archive", shutil.make_archive(tmp_path / "mine", "zip", data))
    expect(page.locator("#archive a[download]")).to_be_visible()
    page.get_by_role("button", name="Learn").click()
    expect(page.locator("#report")).to_contain_text("Learned hexagon as task-3")
    upload(page, "trial-upload", data / "train" / "train-0000.jpg")
    expect(page.locator("#trial-table")).to_contain_text("hexagon")
    keep(page, "teach")
    with page.expect_download() as download:
        page.locator("#download a[download]").click()
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    assert list(hf_iod.evaluate(tmp_path / "model", data)["per_class"]) == ["hexagon"]
    assert snapshot(folder / "model") == before


def test_with_no_model_it_serves_and_extends_the_bases_classes(base, folder, tmp_path):
    served = Served(None, base)
    image = str(folder / "data" / "train" / "train-0000.jpg")
    assert "hexagon" in views.detections(served.model("base"), image, 0.05, False)[1]
    archive = Path(shutil.make_archive(tmp_path / "data", "zip", folder / "data"))
    assert NAME in served.teach_copy(archive, tmp_path, image_size=96, adapt="never")["classes"]
