"""`calibrate`: a threshold for each class, as a new revision."""

from pathlib import Path
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import CalibrateOptions
from hf_iod.console import is_main_process, say
from hf_iod.hub.folder import exclusive_use, require_writable, save_history
from hf_iod.hub.loading import read_history
from hf_iod.hub.manifest import Task
from hf_iod.learning.scored_data import corpus_to_score, require_objects
from hf_iod.learning.unseen import samples_to_score
from hf_iod.metrics import voc
from hf_iod.metrics.thresholds import choose_threshold


def calibrate(model: PathLike, data: Any, **options: Any) -> dict[str, Any]:
    """Returns the new `revision`, all `thresholds`, and under `classes` how each was chosen.

    A class that gets none keeps what it had. If none gets one, no revision is added.
    """
    settings, folder = CalibrateOptions.parse(options), Path(model).expanduser()
    history = read_history(folder)
    require_writable(folder)
    classes, corpus = history.manifest.classes, corpus_to_score(data, settings, history.manifest)
    samples = samples_to_score(corpus, settings.split, [history], must_be_unseen=True)
    require_objects(samples, classes)
    # PyTorch takes seconds to import, so mistakes are reported first.
    from hf_iod.learning.evaluation import detect_with_history

    detections = detect_with_history(history, samples, settings)
    curves = voc.curves(detections, [sample.boxes for sample in samples], classes)
    chosen = {
        name: choose_threshold(curve, settings.min_precision, settings.min_recall)
        for name, curve in curves.items()
        if curve.positives or name in history.manifest.learned_classes
    }
    thresholds = {name: each["threshold"] for name, each in chosen.items() if each["threshold"]}
    if not thresholds:
        say("No class got a threshold, so the model is as it was.")
    else:
        note = f"Thresholds for {settings.target}, from {len(samples)} held-out images."
        history = history.extended(Task(thresholds=thresholds, notes=[note]), {})
        if is_main_process():
            with exclusive_use(folder):
                save_history(history, folder)
        say(f"Saved {history.manifest.revisions[-1]} in {folder}. {note}")
    return {
        "revision": history.manifest.revisions[-1] if thresholds else None,
        "thresholds": history.manifest.state().thresholds,
        "classes": chosen,
    }
