"""From images to detections by class name."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from hf_iod.detections import UNKNOWN, Detections
from hf_iod.images import ImageSource
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.outputs import IncrementalOutput
from hf_iod.modeling.postprocess import postprocess


def detections_of(
    model: IncrementalDetector,
    output: IncrementalOutput,
    sizes_wh: Sequence[tuple[int, int]],
    threshold: float = 0.0,
    unknown: bool = False,
) -> list[Detections]:
    names = [*model.state.columns, UNKNOWN]  # the unknown label is -1
    results = []
    for image, size in enumerate(sizes_wh):
        found = postprocess(output, image, threshold, unknown)
        labels = [names[label] for label in found.labels.tolist()]
        boxes = found.boxes_xyxy * torch.tensor(size * 2)
        results.append(Detections.of(labels, found.scores, boxes))
    return results


@torch.no_grad()
def detect_in_pixels(
    model: IncrementalDetector,
    pixels: Tensor,
    sizes_wh: Sequence[tuple[int, int]],
    threshold: float,
    unknown: bool,
) -> list[Detections]:
    """`pixels` are resized, uint8, [B, 3, H, W]. `sizes_wh` are the images' own."""
    values = model.history.manifest.input_format.normalize(pixels.to(model.device))
    return detections_of(model, model(values, unknown=unknown), sizes_wh, threshold, unknown)


def detect_in_image(
    model: IncrementalDetector, image: ImageSource | Image.Image, threshold: float, unknown: bool
) -> Detections:
    pixels, size_wh = model.history.manifest.input_format.read(image)
    return detect_in_pixels(model, pixels[None], [size_wh], threshold, unknown)[0]
