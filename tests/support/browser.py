"""What a visitor does in the demo."""

import base64
import os
from pathlib import Path

from playwright.sync_api import expect

NAME = "<b>x</b>|y"
_WITH_FILE = """(element, [content, name, kind]) => {
    const data = new DataTransfer(), bytes = Uint8Array.from(atob(content), c => c.charCodeAt(0));
    data.items.add(new File([bytes], name, {type: "image/jpeg"}));
    element.dispatchEvent(kind == "drop"
        ? new DragEvent(kind, {dataTransfer: data, bubbles: true})
        : new ClipboardEvent(kind, {clipboardData: data, bubbles: true}));
}"""


def hand_over(locator, kind, path):
    """`kind` is drop or paste."""
    locator.evaluate(_WITH_FILE, [base64.b64encode(path.read_bytes()).decode(), path.name, kind])


def choose(page, label, option):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option).click()


def press(page, name):
    page.get_by_role("button", name=name).click()


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def add_photos(page, paths):
    with page.expect_file_chooser() as chooser:
        press(page, "Add photos")
    chooser.value.set_files(paths)


def show_photo(page, number):
    with page.expect_response(lambda response: "preview.jpg" in response.url):
        page.get_by_label(f"Photo {number}").check()


def draw_box(page, box_xywh, size_wh):
    """On a photo that is narrower than the canvas, which then shows it centred and unscaled."""
    canvas = page.locator("#annotator canvas")
    expect(canvas).to_have_attribute("height", str(size_wh[1]))
    canvas.evaluate("element => element.scrollIntoView({block: 'center'})")
    area, (x, y, w, h) = canvas.bounding_box(), box_xywh
    left, top = area["x"] + (area["width"] - size_wh[0]) / 2 + x, area["y"] + y
    page.mouse.move(left, top)
    page.mouse.down()
    page.mouse.move(left + w, top + h, steps=2)
    page.mouse.up()


def look_at(page, name):
    """No sideways scrolling and no error of Gradio's."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator(".toast-body.error").all_inner_texts() == []
    if home := os.environ.get("HF_IOD_SCREENSHOTS"):
        page.wait_for_timeout(1000)
        page.screenshot(path=Path(home, f"{name}.png"), full_page=True)
