"""Adding a task to a visitor's copy of the model, from a zipped dataset or from drawn boxes."""

import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hf_iod.commands.learn import learn
from hf_iod.data.checker import check, clean_name
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Corpus, Reading
from hf_iod.errors import DatasetError, HfIodError
from hf_iod.hub.folder import holds_model, save_history
from hf_iod.hub.loading import read_history, read_manifest
from hf_iod.learning.class_choice import in_present_names
from hf_iod.methods import method_named
from hf_iod.webapp.archive import unpack
from hf_iod.webapp.served import Served
from hf_iod.webapp.visitors import Photo, Report, Visitor

# Limits on training steps with the quick schedule. A few photos then take under a minute.
QUICK_ARCHIVE_STEPS, QUICK_DRAWN_STEPS = 120, 40
_SHELL_ADVICE = ", or pass --skip-bad to go on without those files"


def teach_archive(served: Served, visitor: Visitor, archive: Path, quick: bool) -> Report:
    visitor.trial = None
    with tempfile.TemporaryDirectory(dir=visitor.home) as data:
        try:
            unpack(archive, Path(data))
            corpus = read_corpus(data, confined=True)
            _require_training_boxes(corpus)
            steps = QUICK_ARCHIVE_STEPS if quick else None
            return _learn(served, visitor.folder, corpus, max_steps=steps)
        except HfIodError as error:  # name files as the visitor knows them
            message = str(error).replace(f"{data}{os.sep}", "").replace(data, "The archive")
            raise type(error)(message.replace(_SHELL_ADVICE, "")) from None


def _drawn_corpus(photos: Sequence[Photo], name: str) -> Corpus:
    """A photo with no box is left out: it may show the object all the same."""
    if not any(photo.boxes for photo in photos):
        raise DatasetError("Add some photos, and draw a box around each object first.")
    if not name.strip():
        raise DatasetError("Name the class first.")
    reading = Reading("drawn boxes")
    for number, photo in enumerate(photos, 1):
        if photo.boxes:
            record = reading.add(f"Photo {number}", "train")
            record.image, record.in_fractions = photo.path, True
            record.boxes = [box._replace(name=name) for box in photo.boxes]
    return check(reading, skip_bad=False)


def drawn_task(served: Served, visitor: Visitor, name: str, quick: bool) -> Callable[[], Report]:
    """It learns from the photos as they are now, but for those that taught another class."""
    photos = [photo for photo in visitor.photos if photo.taught_as in ("", clean_name(name))]
    corpus, steps = _drawn_corpus(photos, name), QUICK_DRAWN_STEPS if quick else None
    used, trial = (
        [p for p in photos if p.boxes],
        next((p.path for p in photos if not p.boxes), None),
    )

    def teach() -> Report:
        report = _learn(served, visitor.folder, corpus, max_steps=steps, holdout=0)
        visitor.trial = trial
        for photo in used:
            photo.taught_as = clean_name(name)
        return report

    return teach


def zip_model(visitor: Visitor) -> str:
    """From a copy, because a task may be being saved."""
    copy = visitor.home / "download"
    save_history(read_history(visitor.folder), copy / "model")
    return shutil.make_archive(str(visitor.folder), "zip", copy, "model")


def _require_training_boxes(corpus: Corpus) -> None:
    if not corpus.classes:
        raise DatasetError(
            f"The archive's {corpus.format} labels have no box, so nothing to learn."
        )
    if not any(sample.boxes for sample in corpus.splits.get("train", ())):
        raise DatasetError(
            "All of the archive's boxes are in test or validation images, which are only scored. "
            "Put the images to learn from, with their labels, in a folder called train."
        )


def _learn(served: Served, folder: Path, corpus: Corpus, **options: Any) -> Report:
    """Learn the new classes of `corpus`. If it has none, improve the known ones."""
    if served.history.manifest.tasks and not holds_model(folder):
        save_history(served.history, folder)
    manifest = read_manifest(folder) if holds_model(folder) else served.history.manifest
    if not manifest.tasks:
        options |= {"base": manifest.base.id, "keep_base_classes": True}
    corpus = in_present_names(corpus, state := manifest.state())
    if state.dropped.issuperset(corpus.classes):  # a visitor has no --classes to ask with
        options["classes"] = corpus.classes
    if set(corpus.classes) <= set(manifest.classes):
        if not method_named(manifest.method).options.independent_tasks:
            raise DatasetError(
                f"The model already knows {', '.join(corpus.classes)}, and a {manifest.method} "
                "model can only be taught new classes."
            )
        options["update"] = corpus.classes
    report = learn(corpus, folder, device=served.device.type, precision=served.precision, **options)
    return report | {"updated": "update" in options}
