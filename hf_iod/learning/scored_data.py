"""The labelled images that `evaluate`, `calibrate` and `compare` measure a model on."""

from typing import Any

from hf_iod.console import say
from hf_iod.data.checker import require_same_spelling
from hf_iod.data.prediction_files import require_human_labels
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Corpus, Sample
from hf_iod.errors import DatasetError
from hf_iod.hub.manifest import Manifest
from hf_iod.learning.class_choice import in_present_names
from hf_iod.options import DataOptions


def corpus_to_score(data: Any, options: DataOptions, manifest: Manifest) -> Corpus:
    corpus = read_corpus(data, skip_bad=options.skip_bad, box_format=options.box_format)
    say(corpus.summary())
    require_human_labels(corpus)
    corpus = in_present_names(corpus, manifest.state())
    require_same_spelling(corpus.classes, manifest.classes)
    return corpus


def require_objects(samples: list[Sample], classes: list[str]) -> None:
    if {box.name for sample in samples for box in sample.boxes}.isdisjoint(classes):
        raise DatasetError(
            f"These images have no object of the model's classes ({', '.join(classes[:10])})."
        )
