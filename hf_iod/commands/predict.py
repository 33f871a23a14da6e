"""`predict`: detections for images and folders of them."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import PredictOptions
from hf_iod.console import progress, say
from hf_iod.data.tree import HEIC, is_image, walk
from hf_iod.devices import resolve_device
from hf_iod.display.predictions import PICTURE_SUFFIX, PredictionWriter
from hf_iod.errors import DatasetError
from hf_iod.inference.detection import detect_in_pixels
from hf_iod.methods.auto import open_model
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.output_files import make_folder
from hf_iod.prefetch import prefetch

_GPU_BATCH = 16  # a CPU gains nothing from batches


@dataclass(frozen=True)
class _Loaded:
    path: Path
    pixels: Tensor
    size_wh: tuple[int, int]


def predict(model: PathLike, *images: Any, **options: Any) -> list[dict[str, Any]]:
    """`[{"image", "detections"}]` for files, folders or lists of them.

    An image that cannot be read gets an `error` and no detections, and the others go on.
    """
    settings = PredictOptions.parse(options)
    paths = _image_paths(images)
    device = resolve_device(settings.device)
    return predict_with(open_model(model, settings.revision).to(device), paths, settings)


def predict_with(
    model: IncrementalDetector, paths: list[Path], settings: PredictOptions
) -> list[dict[str, Any]]:
    manifest, out = model.history.manifest, settings.out
    writer = PredictionWriter(make_folder(Path(out)), paths, manifest.classes) if out else None
    results: dict[Path, dict[str, Any]] = {p: {"image": str(p), "detections": []} for p in paths}

    def load(path: Path) -> _Loaded | None:
        try:
            return _Loaded(path, *manifest.input_format.read(path))
        except DatasetError as error:
            results[path]["error"] = str(error)
            say(str(error))
            return None

    loaded = filter(None, progress(prefetch(load, paths), "predicting", len(paths)))
    for batch in _batches(loaded, 1 if model.device.type == "cpu" else _GPU_BATCH):
        pixels, sizes = torch.stack([i.pixels for i in batch]), [i.size_wh for i in batch]
        found = detect_in_pixels(model, pixels, sizes, settings.threshold, settings.unknown)
        for item, detections in zip(batch, found, strict=True):
            results[item.path]["detections"] = detections.to_json()
            if writer:
                writer.add(item.path, item.size_wh, detections)
    if writer:
        say(f"Wrote pictures to {out}, and the detections to {writer.finish()}")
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
                inside = (p for p in walk(given) if is_image(p) or p.suffix.lower() in HEIC)
                paths += [path for path in inside if not path.name.endswith(PICTURE_SUFFIX)]
            else:
                paths.append(given)
        elif isinstance(argument, Iterable):
            paths += _image_paths(argument)
        else:
            raise DatasetError("`predict` takes paths. For a PIL image, use `pipeline`.")
    if not paths:
        raise DatasetError(f"Found no image in: {', '.join(map(str, arguments))}")
    return list(dict.fromkeys(paths))
