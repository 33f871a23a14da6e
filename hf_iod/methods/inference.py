"""Running a model over images, and scoring it."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from hf_iod.data.records import UNKNOWN, Sample
from hf_iod.methods.model import IncrementalDetector, IncrementalOutput
from hf_iod.methods.postprocess import detect
from hf_iod.metrics.boxes import Detections
from hf_iod.metrics.scores import Scores, mean_ap, score_detections
from hf_iod.training.frames import FeatureStore, Frames
from hf_iod.training.run import Run


def store_for(model: IncrementalDetector, run: Run) -> FeatureStore:
    manifest = model.to(run.device).history.manifest
    return FeatureStore(model.detector.backbone, manifest.input_format, manifest.base.sha256, run)


def detections_of(
    model: IncrementalDetector,
    output: IncrementalOutput,
    sizes_wh: Sequence[tuple[int, int]],
    threshold: float = 0.0,
    unknown: bool = False,
) -> list[Detections]:
    names = [*model.history.manifest.classes, UNKNOWN]  # the unknown label is -1
    results = []
    for image, size in enumerate(sizes_wh):
        logits, boxes, unknown_logits, tasks = (value[image] for value in output.to_tuple())
        found = detect(logits, boxes, tasks, unknown_logits if unknown else None, threshold)
        labels = [names[label] for label in found.labels.tolist()]
        results.append(Detections.of(labels, found.scores, found.boxes * torch.tensor(size * 2)))
    return results


@torch.no_grad()
def run_on_pixels(model: IncrementalDetector, pixels: Tensor, unknown: bool) -> IncrementalOutput:
    """`pixels` are resized, uint8, [B, 3, H, W]."""
    values = model.history.manifest.input_format.normalize(pixels.to(model.device))
    return model(values, unknown=unknown)


def detect_in(
    model: IncrementalDetector, image: Image.Image, threshold: float, unknown: bool
) -> Detections:
    output = run_on_pixels(model, model.history.manifest.input_format.resize(image)[None], unknown)
    return detections_of(model, output, [image.size], threshold, unknown)[0]


@torch.no_grad()
def evaluate_on(
    model: IncrementalDetector,
    store: FeatureStore,
    samples: Sequence[Sample],
    ap: str = "voc",
    unknown: bool = False,
) -> Scores:
    def read(sample: Sample, frames: Frames) -> Detections:
        output = model.output(frames, unknown)
        return detections_of(model, output, [sample.size_wh], 0.0, unknown)[0]

    manifest, detections = model.history.manifest, store.map(read, samples, "evaluating")
    scores = score_detections(detections, [s.boxes for s in samples], manifest.classes, ap, unknown)
    current = manifest.tasks[-1].classes
    scores["map50_previous"] = mean_ap(scores["per_class"], manifest.classes[: -len(current)])
    scores["map50_current"] = mean_ap(scores["per_class"], current)
    return scores


def retention_caveat(model: IncrementalDetector) -> str | None:
    """Says so if the base already knew classes that a figure might seem to show it learning."""
    learned = [name for task in model.history.manifest.tasks for name in task.classes]
    familiar = [name for name in learned if name.casefold() in model.detector.labels]
    if not familiar:
        return None
    return (
        f"The base was trained on some of these classes ({', '.join(familiar[:3])}"
        f"{', ...' * (len(familiar) > 3)}): their AP shows retention, not something newly learned."
    )
