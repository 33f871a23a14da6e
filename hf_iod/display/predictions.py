"""What `predict --out` writes: pictures and videos to look at, or a dataset to correct."""

import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from hf_iod.boxes import box_size
from hf_iod.console import say
from hf_iod.data import prediction_files
from hf_iod.data.label_files import FORMATS, Labelled, coco_content
from hf_iod.data.tree import PICTURE_SUFFIX
from hf_iod.detections import UNKNOWN, Detections
from hf_iod.display.pictures import draw_detections
from hf_iod.errors import DatasetError, OptionError
from hf_iod.images import decoded, is_portable
from hf_iod.inference.sources import Picture, Source
from hf_iod.output_files import is_new_or_empty, make_folder

if TYPE_CHECKING:
    from hf_iod.inference.video import Frame, VideoWriter

# No picture has its image's name, so `learn` can never take the drawing for the photograph.
VIDEO_SUFFIX = ".detections.mp4"
_MAX_STEM_BYTES = 200  # a file's name may have 255
_MAX_SIDE = 8192  # larger pictures are drawn scaled down


@dataclass
class Item:
    """An image or a frame, on its way through `predict`."""

    source: Source
    picture: Picture
    frame: "Frame | None" = None
    error: DatasetError | None = None
    size_wh: tuple[int, int] = (0, 0)
    detections: Detections = field(default_factory=lambda: Detections.of([], [], []))


class Writer:
    """Writes nothing."""

    def add(self, item: Item, classes: Sequence[str]) -> None:
        pass

    def close(self) -> None:
        pass


def open_writer(out: str | None, labels: str | None, inputs: Iterable[Path]) -> Writer:
    if out is None:
        return Writer()
    return DatasetWriter(Path(out), labels) if labels else PictureWriter(Path(out), inputs)


class _Names:
    """Hands out file names that differ from each other in any case, and from the inputs."""

    def __init__(self, inputs: Iterable[Path] = ()) -> None:
        self._taken = {str(path.resolve()).casefold() for path in inputs}
        self._numbers: dict[tuple[str, str], Iterator[int]] = {}

    def new(self, folder: Path, stem: str, suffix: str = "") -> Path:
        stem = os.fsencode(stem)[:_MAX_STEM_BYTES].decode(errors="ignore")
        numbers = self._numbers.setdefault((stem, suffix), count(1))
        paths = (folder / _numbered(stem, number, suffix) for number in numbers)
        path = next(path for path in paths if str(path.resolve()).casefold() not in self._taken)
        self._taken.add(str(path.resolve()).casefold())
        return path


class PictureWriter(Writer):
    """A drawing of each image or video, and one COCO file for the images that are files."""

    def __init__(self, folder: Path, inputs: Iterable[Path]) -> None:
        self._folder, self._names = folder, _Names(inputs)
        self._images: list[Labelled] = []
        self._classes: Sequence[str] = []
        self._video: VideoWriter | None = None

    def add(self, item: Item, classes: Sequence[str]) -> None:
        make_folder(self._folder)
        self._classes = classes
        if frame := item.frame:
            if frame.index == 0 or self._video is None:
                from hf_iod.inference.video import VideoWriter  # slow to import

                self._end_video()
                path = self._names.new(self._folder, item.source.stem, VIDEO_SUFFIX)
                self._video = VideoWriter(path, frame)
            self._video.add(draw_detections(frame.image, item.detections, classes), frame.seconds)
            return
        try:
            path = self._names.new(self._folder, item.source.stem, PICTURE_SUFFIX)
            with decoded(item.picture, as_displayed=True) as image:
                step = math.ceil(max(image.size) / _MAX_SIDE)
                scaled = replace(item.detections, boxes_xyxy=item.detections.boxes_xyxy / step)
                draw_detections(image.reduce(step), scaled, classes).save(path, quality=90)
        except (OSError, DatasetError) as error:
            name = item.source.name
            say(f"Could not write the picture of {name} ({error}). Its detections are kept.")
        if isinstance(item.picture, Path):
            self._images.append(
                Labelled(str(item.picture.absolute()), item.size_wh, item.detections)
            )

    def close(self) -> None:
        self._end_video()
        if self._images:
            say(f"Wrote pictures to {self._folder}, and the detections to {self._write_coco()}")
        elif self._classes:
            say(f"Wrote to {self._folder}")

    def _end_video(self) -> None:
        video, self._video = self._video, None
        if video:
            video.close()

    def _write_coco(self) -> Path:
        """An earlier run's file may go, unless someone has edited it: that is their labelling."""
        stem, suffix = prediction_files.STEM, prediction_files.SUFFIX
        paths = (self._folder / _numbered(stem, number, suffix) for number in count(1))
        path = next(p for p in paths if not p.exists() or prediction_files.is_unedited(p))
        content = coco_content(self._images, [*self._classes, UNKNOWN])
        path.write_text(json.dumps(prediction_files.with_checksum(content), indent=1))
        return path


class DatasetWriter(Writer):
    """A copy of each image or frame, with nothing drawn on it, and their labels."""

    def __init__(self, folder: Path, labels: str) -> None:
        if not is_new_or_empty(folder):
            raise OptionError(
                f"--labels makes a dataset of --out, so that must be a new or empty folder, which "
                f"'{folder}' is not."
            )
        self._folder, (self._images_folder, self._label_files) = folder, FORMATS[labels]
        self._names, self._images, self._classes = _Names(), list[Labelled](), list[str]()

    def add(self, item: Item, classes: Sequence[str]) -> None:
        found = item.detections.select(box_size(item.detections.boxes_xyxy).min(1) >= 1)
        self._classes = self._classes or list(classes)
        if UNKNOWN in found.labels and UNKNOWN not in self._classes:
            self._classes.append(UNKNOWN)
        path = self._copy(item).relative_to(self._folder).as_posix()
        self._images.append(Labelled(path, item.size_wh, found))

    def _copy(self, item: Item) -> Path:
        """Stems differ, since label files are named after them."""
        stem = item.source.stem + (f"-{item.frame.index:06}" if item.frame else "")
        stem = "".join(letter if letter.isprintable() else "_" for letter in stem).lstrip(".")
        path = self._names.new(make_folder(self._folder / self._images_folder), stem or "image")
        if isinstance(item.picture, Path) and is_portable(item.picture):
            return shutil.copyfile(item.picture, Path(f"{path}{item.picture.suffix}"))
        with decoded(item.picture, as_displayed=True) as image:
            path = Path(f"{path}{'.jpg' if item.frame else '.png'}")
            image.save(path, quality=95, compress_level=1, exif=b"")
        return path

    def close(self) -> None:
        if not self._images:
            return
        for name, text in self._label_files(self._images, self._classes):
            make_folder((self._folder / name).parent)
            (self._folder / name).write_text(text, encoding="utf-8")
        prediction_files.mark_dataset(self._folder)
        say(f"Wrote {len(self._images)} images and their labels to {self._folder}")


def _numbered(stem: str, number: int, suffix: str) -> str:
    return f"{stem}{f'-{number}' * (number > 1)}{suffix}"
