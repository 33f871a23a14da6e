"""Deciding how a task's classes will see pictures: at which size, and whether in tiles."""

from typing import Any

from hf_iod.data.records import Sample
from hf_iod.data.tiling import image_size_for, tile_side_for, tiled
from hf_iod.errors import OptionError
from hf_iod.hub.manifest import Framing
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.options import LearnOptions

_SHARED_SIZES = 0.8, 2  # of the size that a task wants; one in between is worth sharing a pass


def framings_for(
    model: IncrementalDetector, classes: list[str], samples: list[Sample], options: LearnOptions
) -> dict[str, Framing]:
    """A class that is updated keeps its own, unless --tile says otherwise."""
    manifest, longest = model.history.manifest, max(max(s.size_wh) for s in samples)
    framings, learned = {}, manifest.learned_classes
    new = [name for name in classes if name not in learned]
    for name in (name for name in classes if name in learned):
        old = manifest.framing_of(model.state.columns[name][-1])
        if not new and options.image_size not in (None, "auto", old.image_size):
            raise OptionError(
                f"--update keeps the --image-size {old.image_size} that '{name}' was learned with. "
                "To change it, drop the class (`hf-iod edit`) and learn it again, with --classes."
            )
        tile = None if options.tile == "off" else _asked_tile(options, longest) or old.tile
        changes = {"tile": tile, "picture_side": max(old.picture_side, longest)}
        framings[name] = old.model_copy(update=changes)
    if new:
        framings |= dict.fromkeys(new, _new_framing(model, new, samples, options, longest))
    return framings


def _new_framing(
    model: IncrementalDetector,
    classes: list[str],
    samples: list[Sample],
    options: LearnOptions,
    longest: int,
) -> Framing:
    manifest, transformer = model.history.manifest, model.detector.transformer
    given = (manifest.tasks[n - 1].options.get("image_size") for n in reversed(model.state.tasks))
    asked: Any = options.image_size or next(filter(None, given), "auto")
    size = transformer.default_image_size if asked == "auto" else int(asked)
    if not options.independent_tasks:  # one pass serves all classes
        size = asked = manifest.input_format.longest_side
    is_auto = options.tile == "auto"
    tile = tile_side_for(samples, classes, size) if is_auto else _asked_tile(options, longest)
    if asked == "auto":
        seen = tiled(samples, classes, tile, True) if tile else samples
        size = max(image_size_for(seen, classes, size), transformer.min_side)
        least, most = (factor * size for factor in _SHARED_SIZES)
        in_use = (each.image_size for each in manifest.framings)
        size = min((each for each in in_use if least <= each <= most), default=size)
    transformer.check_image_size(size)
    return Framing(image_size=size, tile=tile, picture_side=longest)


def _asked_tile(options: LearnOptions, longest: int) -> int | None:
    return options.tile if isinstance(options.tile, int) and longest > options.tile else None
