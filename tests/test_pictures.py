"""Captions."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hf_iod.boxes import box_ioa
from hf_iod.detections import Detections
from hf_iod.display import captions
from hf_iod.display.pictures import draw_detections


@given(st.lists(st.tuples(*[st.integers(0, 170)] * 2, *[st.integers(5, 30)] * 2), min_size=1))
def test_captions_hide_little_of_any_object(objects):
    boxes = np.array([(x, y, x + w, y + h) for x, y, w, h in objects], float)
    places = captions.place_captions(boxes, [(60, 16)] * len(boxes), (200, 200))
    shown = np.array([place for place in places if place is not None]).reshape(-1, 4)
    assert (box_ioa(boxes, shown).sum(1) < 0.2).all()
    assert ((shown >= 0) & (shown <= 200)).all()
    assert len(shown) or len(boxes) > 1


def test_a_class_with_no_room_for_a_caption_is_in_the_legend():
    crowd = [(x, y, x + 12, y + 12) for x in range(200, 300, 12) for y in range(200, 300, 12)]
    found = Detections.of(["a"] * 40 + ["b"] + ["a"] * 40, [0.9] * 81, crowd)
    picture = draw_detections(Image.new("RGB", (400, 400)), found, ["a", "b"])
    assert picture.crop((0, 0, 30, 30)).getbbox()


def test_a_script_gets_an_installed_font_that_has_it(monkeypatch):
    import matplotlib.font_manager as fonts

    bundled = [font.fname for font in fonts.fontManager.ttflist if "STIXGeneral" in font.name]
    monkeypatch.setattr(fonts, "findSystemFonts", lambda: bundled)
    assert "DejaVu" in captions.font_for("рыба 0.93", 14).path
    assert "STIX" in captions.font_for("\N{HIRAGANA LETTER NO} 0.93", 14).path
