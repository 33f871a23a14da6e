"""Running a model over labelled images, on every process, and scoring it."""

from collections.abc import Sequence

import torch

from hf_iod.data.records import Sample
from hf_iod.detections import Detections
from hf_iod.inference.detection import detections_of
from hf_iod.metrics.scores import Scores, mean_ap, score_detections
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.features import Features
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.run import Run


def store_for(model: IncrementalDetector, run: Run) -> FeatureStore:
    manifest = model.to(run.device).history.manifest
    return FeatureStore(model.detector.backbone, manifest.input_format, manifest.base.sha256, run)


@torch.no_grad()
def detect_all(
    model: IncrementalDetector, store: FeatureStore, samples: Sequence[Sample], unknown: bool
) -> list[Detections]:
    def read(sample: Sample, features: Features) -> Detections:
        output = model.detect(features, unknown)
        return detections_of(model, output, [sample.size_wh], 0.0, unknown)[0]

    return store.map(read, samples, "evaluating")


def scores_of(
    model: IncrementalDetector,
    detections: Sequence[Detections],
    samples: Sequence[Sample],
    ap: str = "voc",
    unknown: bool = False,
) -> Scores:
    """The metrics, with the means over the latest task's classes and over the others."""
    columns = model.state.columns
    scores = score_detections(detections, [s.boxes for s in samples], list(columns), ap, unknown)
    latest = max(sources[-1].task for sources in columns.values())
    for key, is_latest in (("map50_previous", False), ("map50_current", True)):
        names = [name for name in columns if (columns[name][-1].task == latest) == is_latest]
        scores[key] = mean_ap(scores["per_class"], names)
    return scores


def retention_caveat(model: IncrementalDetector) -> str | None:
    """Says so if the base already knew classes that a figure might seem to show it learning."""
    learned = model.history.manifest.learned_classes
    familiar = [name for name in learned if name.casefold() in model.detector.labels]
    if not familiar:
        return None
    return (
        f"The base was trained on some of these classes ({', '.join(familiar[:3])}"
        f"{', ...' * (len(familiar) > 3)}): their AP shows retention, not something newly learned."
    )
