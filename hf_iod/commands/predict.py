"""`predict`: detections for images, videos and live sources, from wherever they are."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_iod.commands.load import load
from hf_iod.commands.options import PredictOptions
from hf_iod.console import is_main_process, say
from hf_iod.data.tree import images_at
from hf_iod.display.predictions import DatasetWriter, PictureWriter, require_room_for_dataset
from hf_iod.display.spreadsheet import Spreadsheet
from hf_iod.display.tables import counts_line
from hf_iod.errors import DatasetError, OptionError
from hf_iod.hub.loading import open_history
from hf_iod.inference.items import Item, rounds_of
from hf_iod.inference.options import DetectOptions, LoadOptions, names_shown
from hf_iod.inference.tracking import Tracker
from hf_iod.media.sources import Source, expand
from hf_iod.media.watching import Watcher
from hf_iod.options import RunOptions
from hf_iod.prefetch import prefetch

if TYPE_CHECKING:
    from hf_iod.inference.predictor import Predictor, Prepared

Result = dict[str, Any]
_SHARE = 32  # pictures that each of several processes takes at a time


def predict(model: Any, *sources: Any, **options: Any) -> Any:
    """`[{"image", "detections", "unfamiliar"}]`, with `frame` and `time` too for each frame.

    With `jsonl` or `watch`, or for a camera or an RTSP stream, it is a generator of those, which
    gives each as it comes. Closing it finishes the files that were asked for.

    `model` is a folder, a Hub id or a loaded model. A source that cannot be read gets an `error`
    and no detections, and the others go on.
    """
    settings = PredictOptions.parse(options)
    folders = [Path(s).expanduser() for s in sources if settings.watch and _is_folder(s)]
    found = expand([s for s in sources if not (folders and _is_folder(s))], images_at)
    if settings.watch and not folders:
        raise OptionError("--watch needs a folder among the sources.")
    if not (found or folders):
        raise DatasetError(
            f"Found no image in: {', '.join(map(str, sources))}. Videos are read only by name."
        )
    _require_room(settings, folders)
    given = {k: v for k, v in options.items() if k in LoadOptions.model_fields}
    paths = [source.content for source in found if isinstance(source.content, Path)]
    if not isinstance(model, str | os.PathLike):
        predictor = _predictor_of(model)
    elif not folders and len(paths) == len(found) and not any(map(os.path.lexists, paths)):
        open_history(model, settings.revision)  # loading it would take seconds, for nothing
        errors = (DatasetError(f"{path}: no such file or folder") for path in paths)
        return [_result_of(Item(s, s.content, error=e)) for s, e in zip(found, errors, strict=True)]
    else:
        predictor, given = load(model, **given), {}
    streams = settings.jsonl or bool(folders) or any(source.is_endless() for source in found)
    results = _results(predictor, predictor.options_with(given), found, folders, settings, streams)
    return results if streams else list(results)


def _is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()


def _require_room(settings: PredictOptions, watched: list[Path]) -> None:
    if settings.out and settings.labels:
        require_room_for_dataset(out := Path(settings.out))
        if any(out.resolve().is_relative_to(folder.resolve()) for folder in watched):
            raise OptionError("--out lies in a watched folder, so its copies would be read again.")


def _predictor_of(model: Any) -> "Predictor":
    from hf_iod.inference.predictor import Predictor
    from hf_iod.modeling.base import IncrementalDetector

    if not isinstance(model, Predictor | IncrementalDetector):
        raise OptionError(f"A model is a folder, a Hub id or a loaded one, not {type(model)}.")
    return model if isinstance(model, Predictor) else Predictor(model)


def _results(
    predictor: "Predictor",
    options: DetectOptions,
    sources: list[Source],
    folders: list[Path],
    settings: PredictOptions,
    streams: bool,
) -> Generator[Result, None, None]:
    is_shared = int(os.environ.get("WORLD_SIZE", "1")) > 1
    endless = bool(folders) or (streams and any(source.may_be_endless() for source in sources))
    if is_shared and endless:
        raise OptionError("A live source or a watched folder cannot be shared between processes.")
    trackers, interruption = dict[str, Tracker](), None
    with ExitStack() as stack:
        writers = _writers(predictor, options, sources, settings, stack, endless)
        watcher = None
        if folders:
            watcher = Watcher(folders, str(predictor.model.name_or_path), images_at)
            stack.callback(watcher.close)
            say(f"Watching for new pictures. To read earlier ones again, delete {watcher.record}")
        rounds: Any = rounds_of(sources, settings.every, watcher, streams)
        try:
            for items in stack.enter_context(closing(rounds)):
                item = None
                for item in (_shared if is_shared else _detected)(predictor, items, options):
                    more = _tracked(item, trackers, settings.every) if settings.track else {}
                    for writer in writers:
                        if not item.error or isinstance(writer, Spreadsheet):
                            writer.add(item)
                    if watcher and item.is_watched and not item.frame:
                        watcher.mark_done(item.source.content)
                    yield _result_of(item) | more
                if watcher and item and item.is_watched and item.frame:
                    watcher.mark_done(item.source.content)
        except (KeyboardInterrupt, GeneratorExit) as error:
            interruption = error  # the files are finished as after a whole run
    for name, tracker in trackers.items():
        say(f"Distinct objects in {name}: {counts_line(tracker.counts)}")
    if interruption:
        raise interruption


def _writers(
    predictor: "Predictor",
    options: DetectOptions,
    sources: list[Source],
    settings: PredictOptions,
    stack: ExitStack,
    endless: bool,
) -> list[Any]:
    writers, classes = list[Any](), predictor.classes
    if settings.csv and is_main_process():
        writers.append(
            Spreadsheet(Path(settings.csv), names_shown(options, classes), stack, endless)
        )
    if settings.out and is_main_process():
        out, paths = Path(settings.out), [s.content for s in sources if isinstance(s.content, Path)]
        writers.append(
            DatasetWriter(out, classes, stack, settings.labels)
            if settings.labels
            else PictureWriter(out, classes, stack, paths, endless)
        )
    return writers


def _result_of(item: Item) -> Result:
    if item.error:
        say(str(item.error))
    return item.result()


def _tracked(item: Item, trackers: dict[str, Tracker], every: int) -> Result:
    """Each video has its own tracks, and the pictures of one folder are one sequence."""
    if item.error:
        return {}
    name = item.source.name if item.frame else os.path.dirname(item.source.name) or "the pictures"
    if name not in trackers:
        trackers[name] = Tracker(float(item.frame.rate) / every if item.frame else 1)
    item.detections = trackers[name].follow(item.detections)
    return {"distinct": dict(trackers[name].counts)}


def _detected(
    predictor: "Predictor", items: Iterable[Item], options: DetectOptions
) -> Iterator[Item]:
    """Every item, in order, with its detections or its error."""
    waiting: deque[Item] = deque()

    def prepare(item: Item) -> tuple[Item, "Prepared | None"]:
        try:
            return item, None if item.error else predictor.prepare(item.picture, options)
        except DatasetError as error:
            item.error = error
            return item, None

    def readable() -> Iterator["Prepared"]:
        for item, prepared in prefetch(prepare, items):
            waiting.append(item)
            if prepared:
                item.size_wh = prepared.size_wh
                yield prepared

    for detections in predictor.detect_prepared(readable(), options):
        while (item := waiting.popleft()).error:
            yield item
        item.detections = detections
        yield item
    yield from waiting


def _shared(
    predictor: "Predictor", items: Iterable[Item], options: DetectOptions
) -> Iterator[Item]:
    """As `_detected`, on every process, each of which does its part of the work."""
    from hf_iod.training.run import plain_run

    run, items = plain_run(RunOptions.parse({"device": predictor.model.device.type})), iter(items)
    predictor.model.to(run.device)
    while part := list(islice(items, _SHARE * run.world_size)):
        mine = _detected(predictor, run.shard(part), options)
        outcomes = run.gather([(each.detections, each.size_wh, each.error) for each in mine])
        for item, outcome in zip(part, outcomes, strict=True):
            item.detections, item.size_wh, item.error = outcome
            yield item
