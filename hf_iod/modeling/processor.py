"""The image processor that `pipeline` and `AutoImageProcessor` load."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad
from transformers import BaseImageProcessor, BatchFeature
from transformers.image_transforms import to_pil_image
from transformers.image_utils import make_flat_list_of_images

from hf_iod.detections import DEFAULT_THRESHOLD
from hf_iod.detectors.input_format import IMAGENET_MEAN, IMAGENET_STD, InputFormat
from hf_iod.media.images import ImageSource, decoded
from hf_iod.modeling.postprocess import postprocess


class IncrementalImageProcessor(BaseImageProcessor):
    model_input_names = ["pixel_values", "pixel_mask"]  # noqa: RUF012

    def __init__(
        self,
        longest_side: int = 640,
        square: bool = False,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        as_displayed: bool = False,
        other_sides: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.longest_side, self.other_sides, self.square = longest_side, list(other_sides), square
        self.mean, self.std, self.as_displayed = list(mean), list(std), as_displayed

    @property
    def input_format(self) -> InputFormat:
        mean, std = tuple(self.mean), tuple(self.std)
        return InputFormat(self.longest_side, self.square, mean, std, self.as_displayed)

    def preprocess(self, images: Any, return_tensors: Any = "pt", **_: Any) -> BatchFeature:
        given: Any = make_flat_list_of_images(images)
        pictures = [each if isinstance(each, Image.Image) else to_pil_image(each) for each in given]
        return self.padded_batch([self.read(each)[0] for each in pictures], return_tensors)

    def read(self, source: ImageSource | Image.Image) -> tuple[list[Tensor], tuple[int, int]]:
        """A picture's pixels at each size that some class asks for, and its own size."""
        sides = self.longest_side, *self.other_sides
        with decoded(source, self.as_displayed) as image:
            formats = (replace(self.input_format, longest_side=side) for side in sides)
            return [each.resize(image) for each in formats], image.size

    def padded_batch(
        self, pixels: Sequence[list[Tensor]], return_tensors: Any = "pt"
    ) -> BatchFeature:
        """Images of several shapes are padded and masked; the model cuts the padding off again."""
        data, suffixes = dict[str, Tensor](), ["", *(f"_{side}" for side in self.other_sides)]
        for suffix, images in zip(suffixes, zip(*pixels, strict=True), strict=True):
            values = list(map(self.input_format.normalize, images))
            masks = [torch.ones_like(value[0], dtype=torch.long) for value in values]
            data |= {
                f"pixel_values{suffix}": _stacked(values),
                f"pixel_mask{suffix}": _stacked(masks),
            }
        return BatchFeature(data, tensor_type=return_tensors)

    def post_process_object_detection(
        self,
        outputs: Any,
        threshold: float = DEFAULT_THRESHOLD,
        target_sizes: Any = None,
        unknown: bool = False,
    ) -> list[dict[str, Tensor]]:
        """`scores`, `labels` and `boxes` for each image. An unknown object has the label -1.

        Boxes are xyxy, in pixels of `target_sizes` (height, width), or else normalized.
        """
        results = []
        for image in range(len(outputs["logits"])):
            found = postprocess(outputs, image, threshold, unknown)
            height, width = (1, 1) if target_sizes is None else map(float, target_sizes[image])
            boxes = found.boxes_xyxy * torch.tensor([width, height, width, height])
            results.append({"scores": found.scores, "labels": found.labels, "boxes": boxes})
        return results


def _stacked(tensors: list[Tensor]) -> Tensor:
    height, width = (max(tensor.shape[axis] for tensor in tensors) for axis in (-2, -1))
    return torch.stack([pad(t, (0, width - t.shape[-1], 0, height - t.shape[-2])) for t in tensors])
