"""`predict`: detections for images and folders of them."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from hf_iod.console import output_folder, progress, say
from hf_iod.data.images import load_image
from hf_iod.data.tree import is_image, walk
from hf_iod.display.predictions import PICTURE_SUFFIX, PredictionWriter
from hf_iod.errors import DatasetError
from hf_iod.methods.auto import open_model
from hf_iod.methods.inference import detections_of, run_on_pixels
from hf_iod.methods.model import IncrementalDetector
from hf_iod.training.frames import read_ahead
from hf_iod.training.memory import reusing_memory
from hf_iod.training.run import plain_run
from hf_iod.verbs.common import PathLike
from hf_iod.verbs.options import PredictOptions

_GPU_BATCH = 16  # a processor gains nothing from batches


@dataclass(frozen=True)
class _Loaded:
    path: Path
    size_wh: tuple[int, int]
    pixels: Tensor
    picture: Image.Image | None


def predict(model: PathLike, *images: Any, **options: Any) -> list[dict[str, Any]]:
    """`[{"image", "detections"}]` for files, folders or lists of them.

    An image that cannot be read gets an `error` and no detections, and the others go on.
    """
    settings = PredictOptions.parse(options)
    paths = _image_paths(images)
    detector = open_model(model, settings.revision).to(plain_run().device)
    return predict_with(detector, paths, settings)


@reusing_memory()
def predict_with(
    model: IncrementalDetector, paths: list[Path], settings: PredictOptions
) -> list[dict[str, Any]]:
    manifest = model.history.manifest
    writer = (
        PredictionWriter(output_folder(settings.out), paths, manifest.classes)
        if settings.out
        else None
    )
    results: dict[Path, dict[str, Any]] = {p: {"image": str(p), "detections": []} for p in paths}

    def load(path: Path) -> _Loaded | None:
        try:
            image = load_image(path)
        except DatasetError as error:
            results[path]["error"] = str(error)
            say(str(error))
            return None
        return _Loaded(
            path, image.size, manifest.input_format.resize(image), image if writer else None
        )

    loaded = filter(None, progress(read_ahead(load, paths), "predicting", len(paths)))
    for batch in _batches(loaded, 1 if model.device.type == "cpu" else _GPU_BATCH):
        output = run_on_pixels(
            model, torch.stack([item.pixels for item in batch]), settings.unknown
        )
        sizes = [item.size_wh for item in batch]
        found = detections_of(model, output, sizes, settings.threshold, settings.unknown)
        for item, detections in zip(batch, found, strict=True):
            results[item.path]["detections"] = detections.to_json()
            if writer and item.picture:
                writer.add(item.path, item.picture, detections)
    if writer:
        coco_file = writer.finish()
        say(f"Wrote pictures to {settings.out}, and the detections to {coco_file}")
    return list(results.values())


def _batches(items: Iterable[_Loaded], size: int) -> Iterator[list[_Loaded]]:
    for _, alike in groupby(items, lambda item: item.pixels.shape):
        while batch := list(islice(alike, size)):
            yield batch


def _image_paths(arguments: Iterable[Any]) -> list[Path]:
    paths: list[Path] = []
    for argument in arguments:
        if isinstance(argument, str | os.PathLike):
            if (given := Path(os.path.expanduser(argument))).is_dir():
                inside = filter(is_image, walk(given))
                paths += [path for path in inside if not path.name.endswith(PICTURE_SUFFIX)]
            else:
                paths.append(given)
        elif isinstance(argument, Iterable):
            paths += _image_paths(argument)
        else:
            raise DatasetError("`predict` takes paths. For an image in memory, use `pipeline`.")
    if not paths:
        raise DatasetError(f"Found no image in: {', '.join(map(str, arguments))}")
    return list(dict.fromkeys(paths))
