"""Large pictures: tiles, seams, and when to use them."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import hf_iod
from benchmarks.large_pictures import mosaics
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Box, Corpus, Sample
from hf_iod.data.tiling import tile_side_for, tiled
from hf_iod.detections import Detections
from hf_iod.hub.manifest import Framing
from hf_iod.inference.tiling import detect_in_tiles, join_framings, tile_side
from hf_iod.media.images import load_image
from hf_iod.metrics.scores import score_detections
from hf_iod.tiles import OVERLAP, tile_windows
from tests.support.tools import EXPERT, learn


@given(st.integers(1, 900), st.integers(1, 900), st.integers(32, 300))
def test_tiles_cover_the_picture_and_overlap(width, height, side):
    windows, covered = tile_windows((width, height), side), np.zeros((height, width), bool)
    for x0, y0, x1, y1 in windows:
        covered[y0:y1, x0:x1] = True
        assert (x1 - x0, y1 - y0) == (min(side, width), min(side, height))
    assert covered.all()
    assert (np.diff(sorted({w[0] for w in windows})) <= (1 - OVERLAP) * side + 1).all()


def blobs(images):
    """A perfect detector of white rectangles, in whatever part of a picture it is shown."""
    for image in images:
        found = ndimage.find_objects(ndimage.label(np.asarray(image))[0])
        boxes = [[x.start, y.start, x.stop, y.stop] for y, x in found]
        yield Detections.of(["blob"] * len(boxes), [0.9] * len(boxes), boxes)


@given(
    st.lists(
        st.tuples(*[st.integers(0, 40)] * 2, *[st.integers(4, 95)] * 2), min_size=9, max_size=9
    )
)
def test_objects_on_seams_are_joined(objects):
    picture, truth = Image.new("L", (420, 420)), []
    for index, (x, y, w, h) in enumerate(objects):
        x, y = x + 140 * (index % 3), y + 140 * (index // 3)
        truth.append([x, y, x + w, y + h])
        picture.paste(255, truth[-1])
    found = detect_in_tiles(picture, 100, blobs)
    assert sorted(found.boxes_xyxy.tolist()) == sorted(truth)
    assert (found.scores == 0.9).all()


def test_an_object_that_is_larger_than_a_tile_is_found_once():
    picture = Image.new("L", (420, 420))
    picture.paste(255, box := [30, 50, 330, 260])
    assert detect_in_tiles(picture, 100, blobs).boxes_xyxy.tolist() == [box]


@pytest.mark.parametrize(
    ("taught", "longest", "choice", "side"),
    [
        (None, 4000, "auto", None),
        (640, 700, "auto", None),
        (640, 1200, "auto", 640),
        (640, 4000, "off", None),
        (None, 1200, 500, 500),
        (640, 400, 500, None),
    ],
)
def test_when_a_picture_is_tiled(taught, longest, choice, side):
    framing = Framing(image_size=640, tile=taught, picture_side=640)
    assert tile_side(framing, (longest, 300), choice) == side


@pytest.mark.parametrize(
    ("picture", "size", "side"),
    [(4000, 300, None), (4000, 60, 960), (4000, 9, 640), (640, 9, None)],
)
def test_learning_tiles_only_small_objects_in_large_pictures(picture, size, side):
    sample = Sample("", (picture, picture), (Box("a", 0, 0, size, size),))
    assert tile_side_for([sample], ["a"], 640) == side


def test_a_tile_has_its_own_pixels_and_boxes(tmp_path):
    picture = Image.new("RGB", (180, 100))
    picture.paste("white", (90, 10, 130, 30))
    picture.save(path := tmp_path / "a.png")
    [tile] = tiled([Sample(path, picture.size, (Box("a", 90, 10, 40, 20),))], ["a"], 100, True)[1:]
    assert load_image(tile.image).getbbox() == tile.boxes[0].xyxy == (10, 10, 50, 30)


@pytest.mark.parametrize("ap", ["voc", "coco"])
def test_each_tile_counts_as_an_image_for_the_limit_on_detections(ap):
    boxes = [Box("a", 20 * index, 0, 10, 10) for index in range(200)]
    found = Detections.of(["a"] * 200, np.linspace(1, 0.6, 200), [box.xyxy for box in boxes])
    whole, tiles = found, Detections(found.labels, found.scores, found.boxes_xyxy, views=4)
    assert score_detections([whole], [boxes], ["a"], ap)["map50"] == pytest.approx(50, abs=1)
    assert score_detections([tiles], [boxes], ["a"], ap)["map50"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("whole", "tiled", "label"),
    [
        (("cat", 0.98), ("raccoon", 0.6), "raccoon"),
        (("cat", 0.98), ("raccoon", 0.4), "cat"),
        (("fox", 0.7), ("raccoon", 0.6), "fox"),
        (("unknown", 0.9), ("cat", 0.6), "cat"),
    ],
)
def test_an_object_has_one_label_across_tilings(whole, tiled, label):
    groups = [Detections.of([name], [score], [[0, 0, 9, 9]]) for name, score in (whole, tiled)]
    assert list(join_framings(groups, ["cat"]).labels) == [label]


def test_score_counts_the_tiles_that_predict_reports():
    boxes = tuple(Box("a", 20 * index, 0, 10, 10) for index in range(200))
    found = Detections.of(["a"] * 200, np.linspace(1, 0.6, 200), [box.xyxy for box in boxes])
    corpus = Corpus("", {"test": [Sample(Path("wide.png"), (4000, 10), boxes)]}, ["a"])
    entry = {"image": "wide.png", "detections": found.to_json(), "tiles": 2}
    assert hf_iod.score([entry], corpus)["map50"] == pytest.approx(100)


@pytest.mark.slow
def test_mosaics_are_tiled_if_asked_or_taught_so(experts, shapes, base, tmp_path):
    corpus = read_corpus(shapes)

    def ap50(model, samples, **options):
        return hf_iod.evaluate(model, Corpus("", {"test": samples}, corpus.classes), **options)[
            "map50"
        ]

    test = [*corpus.splits["test"], *corpus.splits["test"][:3]]
    large, plain = mosaics(test, tmp_path / "test"), ap50(experts, test)
    assert ap50(experts, large, tile=128) > plain - 15 > ap50(experts, large)
    found = hf_iod.predict(experts, [sample.image for sample in large], threshold=0, tile=128)
    scored = hf_iod.score(found, Corpus("", {"test": large}, corpus.classes))
    assert found[0]["tiles"] > 1
    assert scored["map50"] == pytest.approx(ap50(experts, large, tile=128), abs=0.1)
    train = Corpus(
        "", {"train": mosaics(corpus.splits["train"], tmp_path / "train")}, corpus.classes
    )
    notes = learn(
        train, tmp_path / "model", base, holdout=0, **EXPERT | {"max_steps": 100, "image_size": 64}
    )["notes"]
    assert "tiles of" in notes[0]
    assert ap50(tmp_path / "model", large) > ap50(tmp_path / "model", large, tile="off") + 10
