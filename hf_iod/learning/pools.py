"""Pools: pictures with no labels, from files, folders, globs and videos."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hf_iod.console import progress, say
from hf_iod.data.records import Sample
from hf_iod.data.tree import images_at
from hf_iod.errors import DatasetError
from hf_iod.media.images import probe_image
from hf_iod.media.sources import Source, expand
from hf_iod.prefetch import prefetch

FRAMES_A_SECOND, MAX_FRAMES = 2, 3000  # that are taken from one video


class Pooled(NamedTuple):
    sample: Sample  # with no boxes
    source: Source
    frame: int | None = None
    seconds: float | None = None


def read_pool(arguments: Sequence[Any], scratch: Path, skip_bad: bool) -> list[Pooled]:
    """Any labels beside the pictures are not read. Frames are written to `scratch`."""
    sources = expand(arguments, images_at)
    for source in (each for each in sources if not isinstance(each.content, Path)):
        raise DatasetError(f"{source.name}: give files, folders or globs of pictures or videos.")

    def read(numbered: tuple[int, Source]) -> list[Pooled]:
        number, source, found = *numbered, list[Pooled]()
        try:
            if not source.has_frames():
                return [Pooled(Sample(source.content, probe_image(source.content)[0], ()), source)]
            for frame in _frames(source, scratch / str(number)):
                found.append(frame)  # those before any damage are kept
        except DatasetError as error:
            if not skip_bad:
                raise DatasetError(f"{error}. --skip-bad goes on without it.") from None
            say(f"Skipped {error}")
        return found

    parts = progress(prefetch(read, enumerate(sources)), "reading", len(sources))
    if not (pool := [each for part in parts for each in part]):
        raise DatasetError(f"Found no picture in: {', '.join(map(str, arguments))}.")
    return pool


def _frames(source: Source, folder: Path) -> Iterator[Pooled]:
    from hf_iod.media.frames import count_frames, frames_of  # slow to import

    folder.mkdir(parents=True, exist_ok=True)
    least = math.ceil(count_frames(source) / MAX_FRAMES)
    for frame in frames_of(source):
        if not frame.index % max(round(frame.rate / FRAMES_A_SECOND), least, 1):
            frame.image.save(path := folder / f"{frame.index}.jpg", quality=95)
            yield Pooled(Sample(path, frame.image.size, ()), source, frame.index, frame.seconds)
