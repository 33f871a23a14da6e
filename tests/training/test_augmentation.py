import pytest
import torch
from PIL import Image, ImageDraw

from hf_iod.adapter_options import AdapterOptions
from hf_iod.data.records import Box, Sample
from hf_iod.detectors.detector import Detector
from hf_iod.detectors.input_format import InputFormat
from hf_iod.training.augmentation import Augmentation
from hf_iod.training.batches import normalized_boxes


def views(sample, form, min_side=32, count=200, **options):
    augmentation = Augmentation(AdapterOptions(**options), form, min_side)
    return [augmentation.view(sample, seed, [sample]) for seed in range(count)]


@pytest.mark.parametrize(
    ("form", "smallest", "largest"),
    [
        (InputFormat(1066), (640, 480), (1056, 800)),
        (InputFormat(800, square=True), (480, 480), (800, 800)),
    ],
)
def test_the_papers_sizes_end_at_the_size_that_is_scored(form, smallest, largest):
    sizes = [view.size_wh for view in views(Sample(None, (500, 375), ()), form, augment=True)]
    assert (min(sizes), max(sizes)) == (smallest, largest)
    assert form.size_wh(500, 375)[1] == 800


def test_a_resized_image_has_enough_proposals(base_of):
    detector = Detector(base_of("rt_detr"), "rt_detr")
    form, sample = detector.input_format(96), Sample(None, (500, 375), ())
    sides = {v.size_wh[0] for v in views(sample, form, detector.transformer.min_side, augment=True)}
    assert sides == {64, 96}
    assert {view.size_wh for view in views(sample, form, 96, augment=True)} == {(96, 96)}


def test_boxes_follow_their_pixels(tmp_path):
    image, form = Image.new("RGB", (200, 100)), InputFormat(200)
    ImageDraw.Draw(image).rectangle((10, 20, 49, 59), "white")
    image.save(tmp_path / "image.png")
    sample = Sample(tmp_path / "image.png", image.size, (Box("white", 10, 20, 40, 40),))
    drawn, kept = views(sample, form, count=60, augment=True, flip=True, crop=True), 0
    for view in drawn:
        white = view.pixels(form)[0] > 127
        assert len(view.labels().boxes) == white.any()
        if white.any():
            points = white.nonzero().flip(1)
            first, last = (p / torch.tensor(view.size_wh) for p in (points.amin(0), points.amax(0)))
            found, kept = torch.cat([(first + last) / 2, last - first]), kept + 1
            torch.testing.assert_close(normalized_boxes(view.labels())[0], found, atol=0.03, rtol=0)
    assert len({(view.flipped, view.labels().size_wh == image.size) for view in drawn}) == 4
    assert kept < len(drawn)  # some crops miss the object


def test_no_option_changes_nothing():
    sample = Sample(None, (500, 375), (Box("cat", 10, 20, 40, 40),))
    assert {(v.labels(), v.size_wh) for v in views(sample, InputFormat(640))} == {
        (sample, (640, 480))
    }


def test_a_batch_of_like_shapes_shares_one_size():
    batch = [Sample(None, (500, height), ()) for height in (333, 350, 356, 375)]
    augmentation = Augmentation(AdapterOptions(augment=True, crop=True), InputFormat(1066))
    sizes = [{augmentation.view(s, seed, batch).size_wh for s in batch} for seed in range(50)]
    assert {len(each) for each in sizes} == {1}
    assert len(set.union(*sizes)) > 10
