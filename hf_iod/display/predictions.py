"""What `predict --out` writes: pictures and videos to look at, or a dataset to correct."""

import json
import math
import os
import pickle
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from hf_iod.boxes import box_size
from hf_iod.console import say
from hf_iod.data import prediction_files
from hf_iod.data.formats.yolo_names import is_name_list
from hf_iod.data.label_files import FORMATS, Labelled, coco_content
from hf_iod.data.tree import PICTURE_SUFFIX
from hf_iod.detections import UNKNOWN
from hf_iod.display.pictures import draw_detections
from hf_iod.errors import DatasetError, OptionError
from hf_iod.inference.items import Item
from hf_iod.media.images import decoded, is_portable
from hf_iod.media.output_files import OutputFolder, is_new_or_empty
from hf_iod.media.sources import VIDEO_SUFFIX

_MAX_STEM_BYTES = 200  # a file's name may have 255
_MAX_SIDE = 8192  # larger pictures are drawn scaled down


def require_room_for_dataset(folder: Path) -> None:
    if not is_new_or_empty(folder):
        raise OptionError(
            f"--labels makes a dataset of --out, so that must be a new or empty folder, which "
            f"'{folder}' is not."
        )


class Writer:
    """`stack` finishes its files. The labels wait on disk, so a long run's memory is flat."""

    def __init__(self, folder: Path, classes: Sequence[str], stack: ExitStack) -> None:
        self._out, self._classes, self._stack = OutputFolder(folder), list(classes), stack
        self._taken: set[str] = set()
        self._numbers: dict[tuple[str, str], Iterator[int]] = {}
        self._labels, self._count = stack.enter_context(TemporaryFile()), 0  # noqa: SIM115
        stack.callback(lambda: self._finish(self._kept_labels()) if self._count else None)

    def add(self, item: Item) -> None:
        raise NotImplementedError

    def _finish(self, images: list[Labelled]) -> None:
        raise NotImplementedError

    def _keep(self, labelled: Labelled) -> None:
        pickle.dump(labelled, self._labels)
        self._count += 1

    def _kept_labels(self) -> list[Labelled]:
        self._labels.seek(0)
        return [pickle.load(self._labels) for _ in range(self._count)]

    def _new_name(self, stem: str, suffix: str, replaces: bool = True) -> str:
        """One that differs in any case from this run's others, and from the user's files."""
        stem = os.fsencode(stem)[:_MAX_STEM_BYTES].decode(errors="ignore")
        numbers = self._numbers.setdefault((stem, suffix), count(1))
        for name in (f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in numbers):
            is_free = self._out.is_free(name) if replaces else self._out.lacks(name)
            if is_free and name.casefold() not in self._taken:
                break
        self._taken.add(name.casefold())
        return name


class PictureWriter(Writer):
    """A drawing of each image or video, and one COCO file. A run with no end replaces nothing."""

    def __init__(
        self,
        folder: Path,
        classes: Sequence[str],
        stack: ExitStack,
        inputs: list[Path],
        endless: bool,
    ) -> None:
        super().__init__(folder, classes, stack)
        self._replaces, self._videos = not endless, dict[str, tuple[ExitStack, Any]]()
        inside = (path for path in map(Path.resolve, inputs) if path.parent == folder.resolve())
        self._taken.update(path.name.casefold() for path in inside)

    def add(self, item: Item) -> None:
        frame, content = item.frame, item.source.content
        if frame and not frame.is_page:
            self._video_of(item).add(
                draw_detections(frame.image, item.detections, self._classes), frame.seconds
            )
        else:
            self._draw(item)
        where = str(content.absolute()) if isinstance(content, Path) else item.source.name
        if frame:
            facts = {"video": where, "frame": frame.index, "time": frame.seconds}
            self._keep(Labelled(f"{_stem_of(item)}.jpg", item.size_wh, item.detections, facts))
        elif isinstance(content, Path):
            self._keep(Labelled(where, item.size_wh, item.detections))

    def _draw(self, item: Item) -> None:
        try:
            name = self._new_name(_stem_of(item), PICTURE_SUFFIX, self._replaces)
            with decoded(item.picture, as_displayed=True) as image, self._out.writing(name) as path:
                step = math.ceil(max(image.size) / _MAX_SIDE)
                scaled = replace(item.detections, boxes_xyxy=item.detections.boxes_xyxy / step)
                draw_detections(image.reduce(step), scaled, self._classes).save(path, quality=90)
        except (OSError, DatasetError) as error:
            name = item.source.name
            say(f"Could not write the picture of {name} ({error}). Its detections are kept.")

    def _video_of(self, item: Item) -> Any:
        from hf_iod.media.video_writer import video_writer  # slow to import

        if item.source.name not in self._videos:
            for name in [name for name in self._videos if os.path.isfile(name)]:
                self._videos.pop(name)[0].close()  # files come one after another
            own = self._stack.enter_context(ExitStack())
            name = self._new_name(item.source.stem, VIDEO_SUFFIX, self._replaces)
            writer = video_writer(own.enter_context(self._out.writing(name)), item.frame)
            self._videos[item.source.name] = own, own.enter_context(writer)
        return self._videos[item.source.name][1]

    def _finish(self, images: list[Labelled]) -> None:
        name = self._new_name(prediction_files.STEM, prediction_files.SUFFIX, self._replaces)
        content = coco_content(images, [*self._classes, UNKNOWN])
        self._out.write_text(name, json.dumps(prediction_files.with_checksum(content), indent=1))
        say(f"Wrote pictures to {self._out.path}, and the detections to {self._out.path / name}")


class DatasetWriter(Writer):
    """A copy of each image or frame, with nothing drawn on it, and their labels."""

    def __init__(
        self, folder: Path, classes: Sequence[str], stack: ExitStack, labels: str | None
    ) -> None:
        super().__init__(folder, classes, stack)
        self._label_files: Any
        self._images_folder, self._label_files = FORMATS.get(labels or "", ("images", None))

    def add(self, item: Item) -> None:
        found = item.detections.select(box_size(item.detections.boxes_xyxy).min(1) >= 1)
        if UNKNOWN in found.labels and UNKNOWN not in self._classes:
            self._classes.append(UNKNOWN)
        self._keep(Labelled(self._copy(item), item.size_wh, found))

    def _copy(self, item: Item) -> str:
        """Stems differ, since label files are named after them. VOC's lists split at spaces."""
        stem = "".join(c if c.isprintable() and c != " " else "_" for c in _stem_of(item))
        stem = stem.lstrip(".#") or "image"
        stem += "-image" * is_name_list(Path(f"{stem}.txt"))
        is_plain = isinstance(item.picture, Path) and is_portable(item.picture)
        suffix = item.source.content.suffix if is_plain else ".jpg" if item.frame else ".png"
        name = f"{self._images_folder}/{self._new_name(stem, '')}{suffix}"
        with self._out.writing(name) as path:
            if is_plain:
                shutil.copyfile(item.source.content, path)
            else:
                with decoded(item.picture, as_displayed=True) as image:
                    image.save(path, quality=95, compress_level=1, exif=b"")
        return name

    def _finish(self, images: list[Labelled]) -> None:
        if not self._label_files:
            return say(f"Copied {len(images)} images to {self._out.path}")
        for name, text in self._label_files(images, self._classes):
            self._out.write_text(name, text)
        prediction_files.mark_dataset(self._out.path)
        say(f"Wrote {len(images)} images and their labels to {self._out.path}")


def _stem_of(item: Item) -> str:
    return item.source.stem + (f"-{item.frame.index:06}" if item.frame else "")
