from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageDraw
from transformers import pipeline

import hf_iod
from hf_iod.data.reading import read_corpus
from hf_iod.images import load_image
from tests.support.datasets import coco_document, put


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_16_bit_greys_are_scaled_from_the_bits_that_they_use(tmp_path, bits):
    greys = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(greys << (bits - 8)).save(tmp_path / "a.png")
    assert (np.asarray(load_image(tmp_path / "a.png"))[..., 0] == greys).all()
    assert (np.asarray(load_image(tmp_path / "a.png", False))[..., 0] == greys >> (16 - bits)).all()


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
def test_a_shape_on_a_clear_ground_stays_visible(tmp_path, ink, ground):
    image = Image.new("RGBA", (20, 20), (ink, ink, ink, 0))
    ImageDraw.Draw(image).rectangle((5, 5, 9, 9), (ink, ink, ink, 255))
    image.save(tmp_path / "a.png")
    flat = np.asarray(load_image(tmp_path / "a.png"))
    assert (flat[7, 7, 0], flat[0, 0, 0]) == (ink, ground)


def test_inspect_predict_and_the_pipeline_see_a_12_bit_image_alike(model, shapes, tmp_path):
    grey = Image.open(shapes / "test" / "test-0000.jpg").convert("L").resize((200, 100))
    grey.save(tmp_path / "grey.png")
    deep = put(tmp_path / "data" / "a.jpg", b"")
    Image.fromarray(np.asarray(grey).astype(np.uint16) << 4).save(deep, "PNG")
    put(tmp_path / "data" / "labels.json", coco_document())
    assert any("16-bit" in note for note in read_corpus(tmp_path / "data").notes)
    plain, found = hf_iod.predict(model, tmp_path / "grey.png", deep, threshold=0)
    assert found["detections"] == plain["detections"]
    for source in (str(deep), Image.open(deep)):
        best = pipeline("object-detection", model=str(model))(source, threshold=0)[0]
        assert best["score"] == pytest.approx(found["detections"][0]["score"])


def test_threads_share_an_image_that_is_not_decoded_yet(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(900, 900, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png", compress_level=1)
    for _ in range(3):
        with Image.open(tmp_path / "a.png") as image, ThreadPoolExecutor(8) as pool:
            assert all(
                (np.asarray(each) == pixels).all() for each in pool.map(load_image, [image] * 8)
            )
