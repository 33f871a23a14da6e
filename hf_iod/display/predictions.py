"""What `predict --out` writes: a picture for each image, and one COCO file for a labelling tool."""

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from hf_iod.console import say
from hf_iod.data import prediction_files
from hf_iod.detections import UNKNOWN, Detections
from hf_iod.display.pictures import draw_detections
from hf_iod.errors import DatasetError
from hf_iod.images import decoded

# No picture has its image's name, so `learn` can never take the drawing for the photograph.
PICTURE_SUFFIX = ".detections.jpg"
_MAX_STEM_BYTES = 200  # a file's name may have 255
_MAX_SIDE = 8192  # larger pictures are drawn scaled down


class PredictionWriter:
    def __init__(self, folder: Path, inputs: Iterable[Path], classes: list[str]) -> None:
        self._folder, self._classes = folder, classes
        self._taken = {str(path.resolve()).casefold() for path in inputs}
        self._images: list[dict[str, Any]] = []
        self._detections: list[Detections] = []

    def add(self, path: Path, size_wh: tuple[int, int], detections: Detections) -> None:
        stem = os.fsencode(path.stem)[:_MAX_STEM_BYTES].decode(errors="ignore")
        names = self._names(stem, PICTURE_SUFFIX)
        target = next(name for name in names if str(name.resolve()).casefold() not in self._taken)
        self._taken.add(str(target.resolve()).casefold())
        try:
            with decoded(path, as_displayed=True) as image:
                shrink = min(_MAX_SIDE / max(image.size), 1)
                image.thumbnail((_MAX_SIDE, _MAX_SIDE))
            scaled = replace(detections, boxes_xyxy=detections.boxes_xyxy * shrink)
            draw_detections(image, scaled, self._classes).save(target, quality=90)
        except (OSError, DatasetError) as error:
            say(f"Could not write the picture of {path} ({error}). Its detections are kept.")
        size = {"width": size_wh[0], "height": size_wh[1]}
        self._images.append(
            {"id": len(self._images) + 1, "file_name": str(path.absolute()), **size}
        )
        self._detections.append(detections)

    def finish(self) -> Path:
        ids = {name: index for index, name in enumerate([*self._classes, UNKNOWN], 1)}
        annotations: list[dict[str, Any]] = []
        for image, detections in zip(self._images, self._detections, strict=True):
            for found in detections.to_json():
                x0, y0, x1, y1 = found["box"].values()
                w, h = round(x1 - x0, 2), round(y1 - y0, 2)
                where = {"image_id": image["id"], "bbox": [x0, y0, w, h], "area": round(w * h, 2)}
                what = {"category_id": ids[found["label"]], "score": found["score"], "iscrowd": 0}
                annotations.append({"id": len(annotations) + 1, **where, **what})
        categories = [{"id": index, "name": name} for name, index in ids.items()]
        content = {"images": self._images, "categories": categories, "annotations": annotations}
        # An earlier run's file may go, unless someone has edited it: that is their labelling.
        names = self._names(prediction_files.STEM, prediction_files.SUFFIX)
        target = next(
            name for name in names if not name.exists() or prediction_files.is_unedited(name)
        )
        target.write_text(json.dumps(prediction_files.with_checksum(content), indent=1))
        return target

    def _names(self, stem: str, suffix: str) -> Iterable[Path]:
        return (self._folder / f"{stem}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
