"""`learn`: add one task to a model folder."""

from pathlib import Path
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.console import say
from hf_iod.data.reading import read_corpus
from hf_iod.data.splits import partition, resolve_splits
from hf_iod.hub.manifest import State
from hf_iod.learning.class_choice import asked_names, in_present_names, require_declared
from hf_iod.learning.start import find_start


def learn(data: Any, model: PathLike, **options: Any) -> dict[str, Any]:
    """Teach the model in the folder `model` the new classes of `data`, as its next revision.

    Returns the task's `revision`, `classes`, `notes`, `held_out` and `metrics`; and after
    `update`, the metrics from before it as `metrics_before`.
    """
    folder = Path(model).expanduser()
    start = find_start(folder, options)
    settings = start.options
    corpus = read_corpus(data, skip_bad=settings.skip_bad, box_format=settings.box_format)
    say(corpus.summary())
    state = start.history.manifest.state() if start.history else State()
    corpus = in_present_names(corpus, state)
    splits = resolve_splits(corpus, settings.train_split)
    if corpus.is_predicted:
        say("These labels are unedited detections, so nothing is held out or scored.")
    holdout = 0 if corpus.is_predicted else settings.holdout
    parts = partition(corpus, splits, holdout)
    if not settings.keep_base_classes:
        require_declared(corpus, state.columns, asked_names(settings.classes, corpus, state))
    # PyTorch takes seconds to import, so mistakes are reported first.
    from hf_iod.learning.next_task import learn_next_task

    return learn_next_task(start, folder, corpus, parts, splits)
