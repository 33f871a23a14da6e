"""`predict`: detections for images and videos, from wherever they are."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_iod.commands.load import load
from hf_iod.commands.options import PredictOptions
from hf_iod.console import progress, say
from hf_iod.data.tree import images_at
from hf_iod.display.predictions import Item, open_writer
from hf_iod.errors import DatasetError, OptionError
from hf_iod.hub.loading import open_history
from hf_iod.inference.options import DetectOptions
from hf_iod.inference.sources import Source, expand, is_video, picture_of
from hf_iod.prefetch import prefetch

if TYPE_CHECKING:
    from hf_iod.inference.predictor import Predictor, Prepared

Result = dict[str, Any]


def predict(model: Any, *sources: Any, **options: Any) -> list[Result]:
    """`[{"image", "detections"}]`, with `frame` and `time` too for each frame of a video.

    A picture that was searched in tiles also has their number, as `tiles`.

    `model` is a folder, a Hub id or a loaded model. A source that cannot be read gets an `error`
    and no detections, and the others go on.
    """
    settings, found = PredictOptions.parse(options), expand(sources, images_at)
    if not found:
        raise DatasetError(
            f"Found no image in: {', '.join(map(str, sources))}. Videos are read only by name."
        )
    paths = [source.content for source in found if isinstance(source.content, Path)]
    writer = open_writer(settings.out, settings.labels, paths)
    given = {k: v for k, v in options.items() if k not in ("out", "labels")}
    if isinstance(model, str | os.PathLike):
        if len(paths) == len(found) and not any(map(os.path.lexists, paths)):
            open_history(model, settings.revision)  # loading it would take seconds, for nothing
            return [
                _failed({"image": str(path)}, f"{path}: no such file or folder") for path in paths
            ]
        predictor, given = load(model, **given), {}
    else:
        predictor = _predictor_of(model)
    results: list[Result] = []
    with closing(writer):
        for item in _detect(predictor, found, predictor.options_with(given), results):
            writer.add(item, predictor.classes)
    return results


def _failed(result: Result, error: str) -> Result:
    say(error)
    return result | {"detections": [], "error": error}


def _predictor_of(model: Any) -> "Predictor":
    from hf_iod.inference.predictor import Predictor
    from hf_iod.modeling.base import IncrementalDetector

    if not isinstance(model, Predictor | IncrementalDetector):
        raise OptionError(f"A model is a folder, a Hub id or a loaded one, not {type(model)}.")
    return model if isinstance(model, Predictor) else Predictor(model)


def _detect(
    predictor: "Predictor", sources: list[Source], options: DetectOptions, results: list[Result]
) -> Iterator[Item]:
    """Yields the images that could be read, and adds to `results` for every image."""
    waiting: deque[tuple[Item, Result]] = deque()

    def prepare(item: Item) -> tuple[Item, "Prepared | DatasetError"]:
        try:
            return item, item.error or predictor.prepare(item.picture, options)
        except DatasetError as error:
            return item, error

    def readable() -> Iterator["Prepared"]:
        for item, prepared in prefetch(prepare, _items(sources)):
            when = {"frame": item.frame.index, "time": item.frame.seconds} if item.frame else {}
            results.append({"image": item.source.name, **when})
            if isinstance(prepared, DatasetError):
                results[-1] = _failed(results[-1], str(prepared))
            else:
                item.size_wh = prepared.size_wh
                waiting.append((item, results[-1]))
                yield prepared

    for detections in predictor.detect_prepared(readable(), options):
        item, result = waiting.popleft()
        item.detections, result["detections"] = detections, detections.to_json()
        if detections.views > 1:
            result["tiles"] = detections.views
        yield item


def _items(sources: list[Source]) -> Iterator[Item]:
    for source in progress(sources, "predicting", len(sources)):
        try:
            if source.error:
                raise source.error
            if is_video(source.content):
                from hf_iod.inference.video import count_frames, read_frames  # slow to import

                frames = read_frames(source.content)
                for frame in progress(frames, source.stem, count_frames(source.content)):
                    yield Item(source, frame.image, frame)
            else:
                yield Item(source, picture_of(source.content))
        except DatasetError as error:
            yield Item(source, source.content, error=error)
