"""`evaluate`: a model's AP on held-out images."""

from typing import Any

from hf_iod.console import say
from hf_iod.data.checker import require_same_spelling
from hf_iod.data.reading import read_corpus
from hf_iod.errors import DatasetError
from hf_iod.methods.auto import open_model
from hf_iod.methods.inference import evaluate_on, retention_caveat, store_for
from hf_iod.metrics.scores import Scores
from hf_iod.training.memory import reusing_memory
from hf_iod.training.run import plain_run
from hf_iod.verbs.common import PathLike, scored_samples
from hf_iod.verbs.options import EvaluateOptions


def evaluate(model: PathLike, data: Any, **options: Any) -> Scores:
    """Returns `map50` and `per_class` in percent, and the open-world figures with `unknown`."""
    settings = EvaluateOptions.parse(options)
    detector = open_model(model, settings.revision)
    manifest = detector.history.manifest
    corpus = read_corpus(data, skip_bad=settings.skip_bad, box_format=settings.box_format)
    say(corpus.summary())
    require_same_spelling(corpus.classes, manifest.classes)
    samples = scored_samples(corpus, settings.split, manifest.tasks)
    present = {box.name for sample in samples for box in sample.boxes}
    if not settings.unknown and present.isdisjoint(manifest.classes):
        raise DatasetError(
            "These images have no object of the model's classes "
            f"({', '.join(manifest.classes[:10])})."
        )
    store = store_for(detector, plain_run())
    with reusing_memory():
        scores = evaluate_on(detector, store, samples, settings.ap, settings.unknown)
    if caveat := retention_caveat(detector):
        say(caveat)
    return scores
