import json
import re
import shutil
import zipfile
from functools import partial

import pytest
from playwright.sync_api import expect

import hf_iod
from hf_iod.data.shapes import write_shapes
from hf_iod.webapp import teaching
from hf_iod.webapp import visitors as visitors_module
from tests.support.browser import (
    NAME,
    add_photos,
    choose,
    draw_box,
    hand_over,
    look_at,
    open_tab,
    press,
    show_photo,
)
from tests.support.tools import snapshot

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_experts(monkeypatch):
    monkeypatch.setattr(teaching, "learn", partial(hf_iod.learn, adapt="never"))


def with_photos(visitors):
    [visitor] = [each for each in visitors._all.values() if each.photos]
    return visitor


def test_detecting_on_a_desktop_and_on_a_phone(visit, folder, tmp_path):
    page, train = visit(), folder / "data" / "train"
    figures, tables = page.locator("#detect-figures"), page.locator("#detect-tables")
    expect(figures).to_contain_text("disc")  # the owner's first example
    page.get_by_label("number input for Threshold").press("Control+a")
    page.keyboard.type("0.15", delay=150)
    hand_over(page.locator("#detect-picture img"), "drop", train / "train-0003.jpg")
    expect(tables).to_contain_text(NAME)
    choose(page, "Revision", "task-1")
    expect(tables).to_contain_text("unknown")
    expect(tables).not_to_contain_text(NAME)
    choose(page, "Compare with", "task-2")
    expect(figures.locator("figure").nth(1)).to_contain_text(NAME)
    assert page.locator("b", has_text=re.compile("^x$")).count() == 0
    assert page.get_by_role("button", name="Share").count() == 0
    look_at(page, "detect")

    page.set_viewport_size({"width": 390, "height": 700})
    figures.evaluate("element => element.scrollIntoView()")
    for picture in figures.locator("img").all():
        expect(picture).to_be_in_viewport(ratio=0.99)
    assert figures.locator(".box span").first.bounding_box()["height"] >= 14
    look_at(page, "detect-phone")
    page.evaluate("scrollTo(0, 0)")
    (tmp_path / "notes.jpg").write_text("not a picture")
    hand_over(page.locator("body"), "paste", tmp_path / "notes.jpg")
    expect(page.get_by_text("notes.jpg: not an image")).to_be_in_viewport()
    page.locator("#detect-examples button").first.click()
    expect(figures).to_contain_text("disc")

    open_tab(page, "History")
    expect(page.locator("#history")).to_contain_text(NAME)
    look_at(page, "history-phone")


def test_only_uploaded_files_are_read(visit, folder):
    page, own = visit(), folder / "data" / "train" / "train-0001.jpg"
    address = f"{page.url.rstrip('/')}/gradio_api/call/detect"
    data = [{"path": str(own)}, "task-1", "nothing", 0.5, False]
    event = page.request.post(address, data={"data": data}).json()["event_id"]
    answer = page.request.get(f"{address}/{event}").text()
    assert "Choose an example" in answer
    assert "base64" not in answer
    choose(page, "Revision", "task-1")  # on the picture that the page opens with
    expect(page.locator("#detect-figures figcaption")).to_contain_text("task-1")


def test_drawing_goes_on_after_a_reload_and_expiry_is_told(visit, folder, visitors, capfd):
    page, photos = visit(), sorted((folder / "data" / "test").glob("*.jpg"))[:2]
    open_tab(page, "Teach")
    add_photos(page, photos)
    draw_box(page, (20, 20, 60, 60), (128, 128))
    expect(page.get_by_label("Photo 1 (1 box)")).to_be_checked()
    page.reload()
    expect(page.get_by_label("Photo 1 (1 box)")).to_be_checked()
    expect(page.get_by_label("Create box")).to_have_class(re.compile("selected"))
    show_photo(page, 2)
    draw_box(page, (20, 20, 60, 60), (128, 128))
    expect(page.get_by_label("Photo 2 (1 box)")).to_be_checked()
    assert "Traceback" not in capfd.readouterr().err
    visitors.remove(with_photos(visitors))
    add_photos(page, photos[:1])
    expect(page.locator("#status")).to_contain_text("kept for an hour")
    expect(page.get_by_label("Photo 1 (0 boxes)")).to_be_checked()
    visitors.remove(with_photos(visitors))


def test_no_drawing_is_lost_to_another_tab_a_suggestion_a_task_or_a_discard(
    visit, folder, visitors
):
    page, photos = visit(), sorted((folder / "data" / "test").glob("*.jpg"))[:3]
    expect(page.locator("#classes")).to_contain_text("disc, square")
    open_tab(page, "Teach")
    add_photos(page, photos)
    draw_box(page, (2, 2, 20, 20), (128, 128))
    expect(page.get_by_label("Photo 1 (1 box)")).to_be_checked()
    page.get_by_label("Class name").fill("nut")
    page.get_by_label("Thorough").check()
    (stale := page.context.new_page()).goto(page.url)
    expect(stale.get_by_label("Create box")).to_have_class(re.compile("selected"))
    draw_box(page, (100, 2, 20, 20), (128, 128))
    expect(page.get_by_label("Photo 1 (2 boxes)")).to_be_checked()
    draw_box(stale, (60, 60, 2, 2), (128, 128))
    draw_box(stale, (2, 100, 20, 20), (128, 128))
    expect(stale.get_by_label("Photo 1 (3 boxes)")).to_be_checked()
    stale.close()
    page.reload()
    expect(page.get_by_label("Class name")).to_have_value("nut")
    expect(page.get_by_label("Thorough")).to_be_checked()
    expect(page.get_by_label("Photo 1 (3 boxes)")).to_be_checked()
    press(page, "Suggest boxes")
    expect(page.get_by_label("Photo 1 (3 boxes)")).to_have_count(0)
    count = len(with_photos(visitors).photos[0].boxes)
    assert count > 3
    show_photo(page, 2)
    press(page, "Remove this photo")
    expect(page.get_by_label("Photo 3")).to_have_count(0)
    press(page, "Learn from these boxes")
    expect(page.get_by_label(f"Photo 1 ({count} boxes, nut)")).to_be_visible()
    press(page, "Discard the model")
    expect(page.locator("#reports")).to_be_hidden()
    expect(page.get_by_label(f"Photo 1 ({count} boxes)")).to_be_visible()
    visitors.remove(with_photos(visitors))


def test_two_tasks_through_a_cancel_a_reload_and_expiry(
    visit, folder, visitors, running, tmp_path, monkeypatch
):
    page, before = visit(), snapshot(folder / "model")
    status, reports = page.locator("#status"), page.locator("#reports")
    open_tab(page, "Teach")
    open_tab(page, "Upload a dataset")
    press(page, "Learn from this dataset")
    expect(status).to_contain_text("Upload a zip file first")
    press(page, "star-and-hexagon.zip")  # the sample has shapes that the model lacks
    expect(page.locator("#archive a[download]")).to_be_visible()
    press(page, "Learn from this dataset")
    expect(status).to_contain_text("Choosing examples: 2 of 12")
    look_at(page, "teach-progress")
    press(page, "Cancel")
    expect(status).to_contain_text("Cancelling")
    running.set()
    expect(status).to_contain_text("Cancelled")

    running.clear()
    data = write_shapes(tmp_path / "data", {"train": 16, "test": 4}, ["cog"], (128, 128), most=1)
    page.locator("#archive").get_by_label("Clear").click()
    archive = shutil.make_archive(tmp_path / "mine", "zip", data)
    page.locator("#archive input[type=file]").set_input_files(archive)
    expect(page.locator("#archive a[download]")).to_be_visible()
    press(page, "Learn from this dataset")
    expect(status).to_contain_text("2 of 16")
    page.reload()
    expect(status.get_by_text("2 of 16")).to_be_visible()
    with page.expect_event("requestfailed"):
        page.context.set_offline(True)
    page.context.set_offline(False)
    running.set()
    expect(reports).to_contain_text("Learned cog as task-3")

    page.reload()
    expect(reports).to_contain_text("Learned cog as task-3")
    photos = write_shapes(tmp_path / "photos", {"train": 5}, ["hexagon"], (128, 128), most=1)
    boxes = json.loads((photos / "train" / "_annotations.coco.json").read_text())["annotations"]
    add_photos(page, sorted((photos / "train").iterdir()))
    expect(page.locator("#drawing-notice")).to_contain_text("coco.json: not an image")
    for number, box in enumerate(boxes[:4], 1):
        draw_box(page, box["bbox"], (128, 128))
        expect(page.get_by_label(f"Photo {number} (1 box)")).to_be_checked()
        show_photo(page, number + 1)
    for photo, box in zip(with_photos(visitors).photos, boxes[:4], strict=False):
        assert [128 * v for v in photo.boxes[0][1:5]] == pytest.approx(box["bbox"], abs=2)
    draw_box(page, (20, 20, 60, 60), (128, 128))
    expect(page.get_by_label("Photo 5 (1 box)")).to_be_checked()
    page.get_by_label("Drag boxes").click()
    page.locator("#annotator canvas").click()
    page.get_by_label("Remove box").click()
    expect(page.get_by_label("Photo 5 (0 boxes)")).to_be_checked()
    page.get_by_label("Class name").fill("<i>nut</i>")
    look_at(page, "teach-drawing")
    press(page, "Learn from these boxes")
    expect(reports).to_contain_text("Learned <i>nut</i> as task-4")
    page.locator("input[aria-label='number input for Threshold']:visible").fill("0.1")
    expect(page.locator("#trial-tables")).to_contain_text("<i>nut</i>")  # in the fifth photo
    expect(page.locator("#trial-figures .pending")).to_have_count(0)
    look_at(page, "teach")

    with page.expect_download() as download:
        press(page, "Download your model")
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    assert hf_iod.info(tmp_path / "model")["classes"][-2:] == ["cog", "<i>nut</i>"]
    assert snapshot(folder / "model") == before

    monkeypatch.setattr(visitors_module, "KEPT_SECONDS", 0)
    press(page, "Download your model")
    expect(status).to_contain_text("kept for an hour")
    expect(reports).to_be_hidden()
    look_at(page, "teach-expired")
