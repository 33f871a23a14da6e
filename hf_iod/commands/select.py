"""`select`: the pictures or frames most worth labelling next."""

from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import SelectOptions
from hf_iod.console import is_main_process, say
from hf_iod.data.duplicates import Thumbnails
from hf_iod.data.records import Box, Sample
from hf_iod.data.tree import PICTURE_SUFFIX
from hf_iod.detections import Detections
from hf_iod.display.pictures import labels_sheet
from hf_iod.display.predictions import DatasetWriter
from hf_iod.errors import DatasetError, OptionError
from hf_iod.hub.history import History
from hf_iod.hub.loading import open_history
from hf_iod.inference.items import Item
from hf_iod.learning.pools import Pooled, read_pool
from hf_iod.learning.selection import MIN_SCORE, picks
from hf_iod.learning.unseen import ImageDigests
from hf_iod.media.output_files import OutputFolder, is_new_or_empty
from hf_iod.media.sources import Source

SHEET = f"selected{PICTURE_SUFFIX}"  # with that ending, no command reads it as a photo
_MAX_SHOWN = 48


def select(model: PathLike, *sources: Any, **options: Any) -> list[dict[str, Any]]:
    """Best first, each with its `image` and `reason`; and for a frame, its `frame` and `time`."""
    settings = SelectOptions.parse(options)
    if settings.out and not is_new_or_empty(Path(settings.out)):
        raise OptionError(f"--out needs a new or empty folder, which '{settings.out}' is not.")
    out, history = (
        OutputFolder(Path(settings.out or "."), [SHEET]),
        open_history(model, settings.revision),
    )
    with TemporaryDirectory(prefix="hf-iod-") as frames:
        pool, thumbnails = _unseen(read_pool(sources, Path(frames), settings.skip_bad), history)
        # PyTorch takes seconds to import, so mistakes are reported first.
        from hf_iod.learning.evaluation import describe_pool

        found = describe_pool(history, [each.sample for each in pool], settings, MIN_SCORE)
        chosen = list(islice(picks(found, thumbnails.copies_of), settings.count))
        if len(chosen) < settings.count:
            say(f"Only {len(chosen)} of the pictures are new to the model and unlike each other.")
        thresholds = history.manifest.state().thresholds_for(settings.threshold)
        if is_main_process():
            shown = [(pool[index], found[index].shown(thresholds)) for index, _ in chosen]
            _write(out, shown, history.manifest.classes, settings)
    return [_entry(pool[index], reason) for index, reason in chosen]


def _unseen(pool: list[Pooled], history: History) -> tuple[list[Pooled], Thumbnails]:
    """Without the pictures that the model trained on, and their near-copies in the pool."""
    samples, seen = [each.sample for each in pool], history.image_digests()
    thumbnails, is_new = Thumbnails.of(samples), np.ones(len(pool), bool)
    for index, digest in enumerate(ImageDigests().of(samples)):
        if digest in seen:
            is_new &= ~thumbnails.copies_of(index)
    if not is_new.any():
        raise DatasetError(f"The model trained on all {len(pool)} of these pictures.")
    if not is_new.all():
        say(f"Leaving out {(~is_new).sum()} pictures that the model trained on, or their copies.")
    return [pool[index] for index in np.flatnonzero(is_new)], Thumbnails(thumbnails.pixels[is_new])


def _entry(pooled: Pooled, reason: str) -> dict[str, Any]:
    when = {} if pooled.frame is None else {"frame": pooled.frame, "time": pooled.seconds}
    return {"image": pooled.source.name, **when, "reason": reason}


def _write(
    out: OutputFolder,
    chosen: list[tuple[Pooled, Detections]],
    classes: list[str],
    settings: SelectOptions,
) -> None:
    if settings.out:
        with ExitStack() as stack:
            writer = DatasetWriter(out.path, classes, stack, settings.labels)
            for pooled, found in chosen:
                writer.add(_item_of(pooled, found))
    with out.writing(SHEET) as path:
        labels_sheet([_with_boxes(p.sample, found) for p, found in chosen[:_MAX_SHOWN]]).save(path)
    say(f"A contact sheet, with the model's boxes: {out.path / SHEET}")


def _item_of(pooled: Pooled, found: Detections) -> Item:
    path, size_wh = pooled.sample.image, pooled.sample.size_wh
    stem = pooled.source.stem + ("" if pooled.frame is None else f"-{pooled.frame:06}")
    return Item(Source(pooled.source.name, stem, path), path, size_wh=size_wh, detections=found)


def _with_boxes(sample: Sample, found: Detections) -> Sample:
    rows = zip(found.labels, found.boxes_xyxy.tolist(), strict=True)
    boxes = (Box(name, x0, y0, x1 - x0, y1 - y0) for name, (x0, y0, x1, y1) in rows)
    return Sample(sample.image, sample.size_wh, tuple(boxes))
