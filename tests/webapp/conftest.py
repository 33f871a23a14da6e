"""The demo in headless Chromium. Set HF_IOD_SCREENSHOTS to a folder to keep pictures of it."""

import shutil
import threading
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from hf_iod.data.shapes import write_shapes
from hf_iod.webapp.app import build_app, launch
from hf_iod.webapp.served import Served
from hf_iod.webapp.visitors import Job, Visitors
from tests.support.browser import NAME
from tests.support.tools import learn

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def folder(tmp_path_factory, base, second_look):
    """With `data` and `model`, whose second task has a class name full of markup."""
    home = tmp_path_factory.mktemp("demo")
    data = write_shapes(home / "data", {"train": 80, "test": 8}, size_wh=(128, 128), most=1)
    for labels in data.rglob("*.json"):
        labels.write_text(labels.read_text().replace("star", NAME))
    learn(data, home / "model", base, classes="disc,square,triangle")
    learn(data, home / "model", base)
    (home / "model" / "examples").mkdir()
    for name in ("train-0000.jpg", "train-0003.jpg"):
        shutil.copy(data / "train" / name, home / "model" / "examples")
    return home


@pytest.fixture(scope="package")
def served(folder):
    return Served(folder / "model")


@pytest.fixture(scope="package")
def visitors():
    with closing(Visitors()) as visitors:
        yield visitors


@pytest.fixture
def running(monkeypatch):
    """While this is not set, a task waits at its second image."""
    running, report = threading.Event(), Job.on_progress

    def on_progress(job, count, stage):
        report(job, count, stage)
        if count[0]:
            running.wait(120)

    monkeypatch.setattr(Job, "on_progress", on_progress)
    yield running
    running.set()


@pytest.fixture(scope="module")
def visit(served, visitors):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    app = build_app(served, visitors)
    address = launch(app, server_name="127.0.0.1", prevent_thread_lock=True, quiet=True)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    elsewhere = []

    def refuse(route):
        elsewhere.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)

        def page(width=1200, height=900):
            opened = browser.new_context(viewport={"width": width, "height": height}).new_page()
            opened.set_default_timeout(60_000)
            opened.route(lambda url: not url.startswith(address), refuse)
            opened.goto(address)
            return opened

        yield page
    app.close()
    assert not elsewhere
