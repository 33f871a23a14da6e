"""`distill`: a small, fast model that does what a whole model does."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.console import say
from hf_iod.data.checker import require_same_spelling
from hf_iod.data.reading import NoLabels, read_corpus
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import partition
from hf_iod.errors import OptionError
from hf_iod.hub.folder import holds_model, require_writable
from hf_iod.hub.loading import open_history
from hf_iod.learning.class_choice import in_present_names
from hf_iod.learning.pools import read_pool
from hf_iod.methods.student.configuration import DistillOptions


def distill(model: PathLike, *sources: Any, **options: Any) -> dict[str, Any]:
    """Train a student of `model` on pictures and videos of the scene, and save it in `out`.

    Returns its `classes`; its `agreement` with the teacher on held-out pictures, as scores; the
    `rare_classes` that the pictures hardly show; and `metrics`, if a source has a labelled split.
    """
    settings = DistillOptions.parse(options)
    if holds_model(folder := Path(settings.out)):
        raise OptionError(f"--out needs a new folder, and '{folder}' holds a model.")
    require_writable(folder)
    history = open_history(model, settings.revision)
    classes, given, test, unlabelled = history.manifest.classes, list[Any](), list[Sample](), []
    for source in sources:
        if (corpus := _labelled(source, settings)) is None:
            unlabelled.append(source)
            continue
        corpus = in_present_names(corpus, history.manifest.state())
        require_same_spelling(corpus.classes, classes)
        known = [name for name in corpus.classes if name in classes and not corpus.is_predicted]
        parts = partition(corpus, list(corpus.splits)[:1], holdout=0)
        say(f"{corpus.summary()}\nIts labels are used for: {', '.join(known) or 'no class'}.")
        given += [(sample.only(known), known) for sample in parts.train]
        test += parts.held_out if known else []
    with TemporaryDirectory(prefix="hf-iod-") as frames:
        if unlabelled or not given:
            given += [
                (p.sample, []) for p in read_pool(unlabelled, Path(frames), settings.skip_bad)
            ]
        # PyTorch takes seconds to import, so mistakes are reported first.
        from hf_iod.learning.distillation import distil

        return distil(history, given, test, settings)


def _labelled(source: Any, settings: DistillOptions) -> Corpus | None:
    """A folder that has labels is a dataset, as is an annotation file or a `datasets` object."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not (path.is_dir() or path.suffix.lower() in (".json", ".yaml", ".yml", ".xml", ".csv")):
            return None
    elif isinstance(source, list | tuple):
        return None
    try:
        return read_corpus(source, skip_bad=settings.skip_bad, box_format=settings.box_format)
    except NoLabels:
        return None
