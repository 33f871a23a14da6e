"""The image processor that `pipeline` and `AutoImageProcessor` load."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad
from transformers import BaseImageProcessor, BatchFeature
from transformers.image_transforms import to_pil_image
from transformers.image_utils import make_flat_list_of_images

from hf_iod.data.images import load_image
from hf_iod.data.transforms import IMAGENET_MEAN, IMAGENET_STD, InputFormat
from hf_iod.methods.postprocess import detect


class IncrementalImageProcessor(BaseImageProcessor):
    model_input_names = ["pixel_values", "pixel_mask"]  # noqa: RUF012

    def __init__(
        self,
        longest_side: int = 640,
        square: bool = False,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.longest_side, self.square = longest_side, square
        self.mean, self.std = list(mean), list(std)

    def preprocess(self, images: Any, return_tensors: Any = "pt", **_: Any) -> BatchFeature:
        """Images of several sizes are padded and masked; the model cuts the padding off again."""
        form = InputFormat(self.longest_side, self.square, tuple(self.mean), tuple(self.std))
        given: Any = make_flat_list_of_images(images)
        pictures = [
            load_image(image if isinstance(image, Image.Image) else to_pil_image(image))
            for image in given
        ]
        values = [form.normalize(form.resize(picture)) for picture in pictures]
        height, width = (max(value.shape[axis] for value in values) for axis in (1, 2))

        def stacked(tensors: list[Tensor]) -> Tensor:
            return torch.stack(
                [pad(t, (0, width - t.shape[-1], 0, height - t.shape[-2])) for t in tensors]
            )

        masks = [torch.ones_like(value[0], dtype=torch.long) for value in values]
        data = {"pixel_values": stacked(values), "pixel_mask": stacked(masks)}
        return BatchFeature(data, tensor_type=return_tensors)

    def post_process_object_detection(
        self, outputs: Any, threshold: float = 0.5, target_sizes: Any = None, unknown: bool = False
    ) -> list[dict[str, Tensor]]:
        """`scores`, `labels` and `boxes` for each image. An unknown object has the label -1.

        Boxes are corners, in pixels of `target_sizes` (height, width) or else in fractions.
        """
        results = []
        for image, logits in enumerate(outputs["logits"]):
            unknown_logits = outputs["unknown_logits"][image] if unknown else None
            boxes, tasks = outputs["pred_boxes"][image], outputs["class_tasks"][image]
            found = detect(logits, boxes, tasks, unknown_logits, threshold)
            height, width = (1, 1) if target_sizes is None else map(float, target_sizes[image])
            boxes = found.boxes * torch.tensor([width, height, width, height])
            results.append({"scores": found.scores, "labels": found.labels, "boxes": boxes})
        return results
