import struct
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps
from transformers import pipeline

import hf_iod
from hf_iod.data.reading import read_corpus
from hf_iod.media.images import count_pictures, load_image, probe_image
from hf_iod.media.values import to_8_bit
from tests.support.datasets import coco_document, put
from tests.support.media import scene

RGB, GREY = np.asarray(scene()), np.asarray(scene().convert("L"))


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


def likeness(path):
    """The share of the scene's contrast that is left, and their correlation."""
    seen, true = np.asarray(load_image(path).convert("L"), float), GREY.astype(float)
    return seen.std() / true.std(), np.corrcoef(seen.ravel(), true.ravel())[0, 1]


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        (RGB.astype(np.uint16) * 4, {"photometric": "rgb"}),
        (RGB.astype(np.uint16) * 16, {"photometric": "rgb", "compression": "lzw"}),
        (RGB.transpose(2, 0, 1) / np.float32(255), {"photometric": "rgb", "planarconfig": 2}),
        (GREY.astype(np.uint16) * 2 + 29_000, {}),
        (GREY.astype(np.int16) * 6 - 1000, {}),
        (GREY / 10 + 285, {}),
        (GREY / np.float32(1e5), {}),
        (np.dstack([RGB, 30 + GREY[::-1] // 4]), {"photometric": "rgb", "extrasamples": [2]}),
        (np.dstack([RGB, RGB[::-1]]), {"photometric": "minisblack", "planarconfig": 1}),
        (np.rot90(GREY).astype(np.uint16) * 257, {"extratags": [(274, 3, 1, 6)]}),
        (np.rot90(RGB), {"extratags": [(274, 3, 1, 6)]}),
    ],
)
def test_a_cameras_tiff_shows_its_scene(tmp_path, values, settings):
    tifffile.imwrite(path := tmp_path / "a.tif", values, **settings)
    contrast, correlation = likeness(path)
    assert contrast > 0.9
    assert correlation > 0.99
    assert probe_image(path)[0] == (200, 100)


def test_dead_pixels_and_missing_data_do_not_flatten_a_picture(tmp_path):
    values = GREY / np.float32(10) + 285
    values[0, :3], values[1, :60] = (np.nan, np.inf, 6e4), -9999
    tifffile.imwrite(path := tmp_path / "a.tif", values, extratags=[(42113, 2, 0, "-9999")])
    assert min(likeness(path)) > 0.95


def test_12_bits_of_colour_in_a_png_are_read_as_8_would_be(tmp_path):
    (path := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(RGB.astype(np.uint16) << 4))
    assert (np.asarray(load_image(path)) == RGB).all()


@given(st.integers(0, 60_000), st.integers(1, 8))
def test_raw_counts_keep_their_order_and_a_quarter_of_their_contrast(offset, gain):
    image = np.asarray(to_8_bit(GREY.astype(np.uint16) * gain + offset, True)).ravel()
    assert (np.diff(image[GREY.ravel().argsort()].astype(int)) >= 0).all()
    assert np.ptp(image) >= 63


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_exif_orientation_is_undone_as_pillow_does(tmp_path, orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(RGB).save(path := tmp_path / "a.jpg", exif=exif)
    assert load_image(path).tobytes() == ImageOps.exif_transpose(Image.open(path)).tobytes()


def test_an_exif_field_of_the_wrong_type_does_not_matter(tmp_path):
    fields = struct.pack("<HHHII", 2, 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0" + fields + bytes(4)
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=exif)
    assert load_image(tmp_path / "a.jpg").size == (100, 200)


@pytest.mark.parametrize("name", ["a.gif", "a.tif", "a.webp"])
def test_every_frame_or_page_gets_a_result(trained, tmp_path, name):
    first, *others = (scene(seed) for seed in range(3))
    first.save(tmp_path / name, save_all=True, append_images=others, duration=100)
    results = hf_iod.predict(trained(), tmp_path / name, out=tmp_path / "out", threshold=0)
    assert [each["frame"] for each in results] == [0, 1, 2]
    assert results[0]["detections"] != results[1]["detections"]
    assert len(list(tmp_path.glob("out/a-*.detections.jpg"))) == 3


def test_a_tiffs_overviews_are_no_pages(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        file.write(RGB)
        file.write(RGB[::2, ::2], subfiletype=1)
    assert count_pictures(path) == 1
