"""The pictures of `predict`'s sources, in rounds. One is finished before the next is awaited."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_iod.console import progress
from hf_iod.detections import Detections
from hf_iod.errors import DatasetError
from hf_iod.media.downloads import Download, NotAPicture, is_url, path_of
from hf_iod.media.images import SUFFIXES
from hf_iod.media.sources import Picture, Source, picture_of
from hf_iod.media.watching import POLL_SECONDS, Watcher

if TYPE_CHECKING:
    from hf_iod.media.frames import Frame


@dataclass
class Item:
    """An image or a frame, on its way through `predict`."""

    source: Source
    picture: Picture
    frame: "Frame | None" = None
    error: DatasetError | None = None
    is_watched: bool = False
    size_wh: tuple[int, int] = (0, 0)
    detections: Detections = field(default_factory=lambda: Detections.of([], [], []))

    def result(self) -> dict[str, Any]:
        when = {"frame": self.frame.index, "time": self.frame.seconds} if self.frame else {}
        result = {"image": self.source.name, **when, "detections": self.detections.to_json()}
        if self.error:
            return result | {"error": str(self.error)}
        tiles = {"tiles": self.detections.views} if self.detections.views > 1 else {}
        return result | tiles | {"unfamiliar": self.detections.unfamiliar}


def rounds_of(
    sources: list[Source], every: int, watcher: Watcher | None, may_be_live: bool
) -> Iterator[Iterable[Item]]:
    """First all that has an end. Then, without end, what is new of live sources and folders."""
    live: list[Source] = []
    yield _items(
        progress(sources, "predicting", len(sources)), every, live if may_be_live else None
    )
    if not (live or watcher):
        return
    from hf_iod.media.live import LiveFeed  # slow to import

    arrived = threading.Event()
    with ExitStack() as stack:
        feeds = [stack.enter_context(closing(LiveFeed(each, every, arrived))) for each in live]
        while feeds or watcher:
            arrived.clear()
            items = [item for feed in list(feeds) if (item := _newest(feed, feeds))]
            paths = watcher.ready() if watcher else []
            if items:
                yield items
            for path in paths:
                yield _watched(path, every)
            if not (items or paths):
                arrived.wait(POLL_SECONDS / 5)


def _newest(feed: Any, feeds: list[Any]) -> Item | None:
    try:
        frame = feed.take()
    except DatasetError as error:
        feeds.remove(feed)
        return Item(feed.source, feed.source.content, error=error)
    return frame and Item(feed.source, frame.image, frame)


def _watched(path: Path, every: int) -> Iterator[Item]:
    for item in _items([Source(str(path), path.stem, path)], every, None):
        item.is_watched = True
        yield item


def _items(sources: Iterable[Source], every: int, live: list[Source] | None) -> Iterator[Item]:
    """Live sources are put aside, in `live`."""
    for source in sources:
        try:
            if source.error:
                raise source.error
            if (picture := _still_picture(source)) is not None:
                yield Item(source, picture)
                continue
            from hf_iod.media.frames import count_frames, frames_of, is_live  # slow to import

            if not is_live(source):
                frames = progress(
                    frames_of(source, every), source.stem, count_frames(source) // every
                )
                yield from (Item(source, frame.image, frame) for frame in frames)
            elif live is None:
                raise DatasetError(f"{source.name}: a live stream has no end, so it needs --jsonl")
            else:
                live.append(source)
        except DatasetError as error:
            yield Item(source, source.content, error=error)


def _still_picture(source: Source) -> Picture | None:
    if source.has_frames():
        return None
    if is_url(source.content) and Path(path_of(source.content)).suffix.lower() not in SUFFIXES:
        try:
            (download := Download(source.content))()
        except NotAPicture:
            return None
        return download
    return picture_of(source.content)
