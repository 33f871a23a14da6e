"""`pipeline("object-detection")` for our models. Every other model gets the stock pipeline."""

import os
from pathlib import Path
from typing import Any

from PIL import Image
from transformers import ObjectDetectionPipeline
from transformers.image_utils import load_image as fetch_image

from hf_iod.detections import CORNERS, UNKNOWN
from hf_iod.errors import OptionError
from hf_iod.media.downloads import Download, is_url
from hf_iod.modeling.base import IncrementalDetector


class IncrementalPipeline(ObjectDetectionPipeline):
    """It decodes images as training did, batches any shapes, and takes `unknown=True`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if "model" in kwargs and not isinstance(kwargs["model"], IncrementalDetector):
            return ObjectDetectionPipeline(*args, **kwargs)
        return super().__new__(cls)

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict, dict, dict]:
        before, _, after = super()._sanitize_parameters(**kwargs)
        unknown = {"unknown": kwargs["unknown"]} if "unknown" in kwargs else {}
        return before, unknown, after | unknown

    def preprocess(self, image: Any, timeout: float | None = None) -> Any:  # type: ignore[override]
        if isinstance(image, str | os.PathLike) and os.path.isfile(image):
            image = Path(image)
        elif is_url(image):
            image = Download(image, timeout)
        elif not isinstance(image, Image.Image):
            image = fetch_image(image, timeout=timeout)
        processor: Any = self.image_processor
        # In a tuple, which the pipeline collates into a list: it cannot pad images.
        pixels, size_wh = processor.read(image)
        model: Any = self.model
        for side in filter(
            None, (each.tile_for(size_wh) for each in model.history.manifest.framings)
        ):
            raise OptionError(
                f"This model was taught on tiles of {side} px. The pipeline does not tile, and "
                "would find little in a picture this large. Use hf_iod.load(MODEL)(picture)."
            )
        return {"image": (pixels, size_wh)}

    def _forward(self, model_inputs: dict[str, Any], unknown: bool = False) -> Any:  # type: ignore[override]
        images = model_inputs["image"]
        pixels, sizes_wh = zip(*(images if isinstance(images, list) else [images]), strict=True)
        processor: Any = self.image_processor
        inputs = processor.padded_batch(pixels).to(self.device)
        sizes_hw = inputs["pixel_mask"].new_tensor(sizes_wh).flip(1)
        return {**self.model(**inputs, unknown=unknown), "target_size": sizes_hw}

    def postprocess(  # type: ignore[override]
        self, model_outputs: Any, threshold: float | None = None, unknown: bool = False
    ) -> list[dict[str, Any]]:
        processor: Any = self.image_processor
        model: Any = self.model
        thresholds = model.state.thresholds_for(threshold)
        [found] = processor.post_process_object_detection(
            model_outputs, min(thresholds.values()), model_outputs["target_size"], unknown
        )
        names = [*model.state.columns, UNKNOWN]  # the unknown label is -1
        rows = (found["scores"].tolist(), found["labels"].tolist(), found["boxes"].int().tolist())
        return [
            {"score": score, "label": names[label], "box": dict(zip(CORNERS, box, strict=True))}
            for score, label, box in zip(*rows, strict=True)
            if score > thresholds[names[label]]
        ]
