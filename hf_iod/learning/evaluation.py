"""Running a model over labelled images, on every process, and scoring it."""

from collections.abc import Collection, Sequence
from typing import Any

from hf_iod.console import progress, say
from hf_iod.data.records import Sample
from hf_iod.data.splits import subsample
from hf_iod.detections import Detections
from hf_iod.hub.history import History
from hf_iod.hub.manifest import SceneRecord
from hf_iod.inference.options import DetectOptions
from hf_iod.inference.predictor import Predictor
from hf_iod.inference.tiling import TileChoice
from hf_iod.learning.class_choice import classes_with_boxes
from hf_iod.methods.auto import model_of
from hf_iod.metrics.scores import MAX_SCORED, Scores, mean_ap, score_detections
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.options import RunOptions
from hf_iod.prefetch import prefetch
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.run import Run, plain_run

ENOUGH_BASE_AP = 60.0  # the default base has an AP50 of 62 on COCO itself
_SURVEY_IMAGES = 24  # for each class


def store_for(model: IncrementalDetector, run: Run) -> FeatureStore:
    manifest = model.to(run.device).history.manifest
    return FeatureStore(model.detector.backbone, manifest.input_format, manifest.base.sha256, run)


def detect_all(
    model: IncrementalDetector,
    run: Run,
    samples: Sequence[Sample],
    unknown: bool,
    tile: TileChoice = "auto",
    plain: bool = False,
    title: str = "evaluating",
) -> list[Detections]:
    """As `predict` finds them. With `plain`, the best (query, class) pairs, as the papers score."""
    options = DetectOptions(threshold=0, unknown=unknown, tile=tile)
    limit = MAX_SCORED if plain else None
    predictor = Predictor(model.to(run.device), options, run.options.precision, limit)
    return _detect(predictor, run, samples, title)


def _detect(
    predictor: Predictor, run: Run, samples: Sequence[Sample], title: str
) -> list[Detections]:
    mine, options = run.shard(samples), predictor.options
    prepared = prefetch(lambda sample: predictor.prepare(sample.image, options), mine)
    return run.gather(
        list(progress(predictor.detect_prepared(prepared, options), title, len(mine)))
    )


def detect_with_history(
    history: History, samples: Sequence[Sample], options: Any
) -> list[Detections]:
    """`options` have the device, the precision and the tile."""
    run = plain_run(RunOptions(device=options.device, precision=options.precision))
    return detect_all(model_of(history), run, samples, False, options.tile)


def describe_pool(
    history: History, samples: Sequence[Sample], options: Any, threshold: float
) -> list[Detections]:
    """Detections with their pictures' descriptors, which are those of the latest class's task."""
    run = plain_run(RunOptions(device=options.device, precision=options.precision))
    model, manifest = model_of(history).to(run.device), history.manifest
    recorded = (
        record for records in reversed(model.state.scenes.values()) for record in records[::-1]
    )
    record = next((r for r in recorded if r and r.framing in manifest.framings), None)
    record = record or SceneRecord(classes=[], framing=manifest.framings[-1])
    lowest = min(threshold, *model.state.thresholds_for(options.threshold).values())
    settings = DetectOptions(threshold=lowest, tile=options.tile)
    return _detect(
        Predictor(model, settings, options.precision, None, record), run, samples, "looking"
    )


def scores_of(
    model: IncrementalDetector,
    detections: Sequence[Detections],
    samples: Sequence[Sample],
    ap: str = "voc",
    unknown: bool = False,
    threshold: float | None = None,
) -> Scores:
    """The metrics, with the means over the latest task's classes and over the others."""
    columns = model.state.columns
    objects, thresholds = [s.boxes for s in samples], model.state.thresholds_for(threshold)
    scores = score_detections(detections, objects, list(columns), ap, unknown, thresholds)
    latest = max(sources[-1].task for sources in columns.values())
    for key, is_latest in (("map50_previous", False), ("map50_current", True)):
        names = [name for name in columns if (columns[name][-1].task == latest) == is_latest]
        scores[key] = mean_ap(scores["per_class"], names)
    return scores


def missed_by_the_base(
    model: IncrementalDetector, run: Run, names: Collection[str], train: Sequence[Sample]
) -> list[str]:
    """Of base classes `names`, those whose objects in these images the base does not find."""
    missed = []
    for name in sorted(classes_with_boxes(train).intersection(names)):
        samples = subsample([s for s in train if s.only({name}).boxes], _SURVEY_IMAGES)
        detections = detect_all(model, run, samples, unknown=False)
        ap = score_detections(detections, [s.boxes for s in samples], [name])["map50"]
        if ap is not None and ap < ENOUGH_BASE_AP:
            say(
                f"The base's own '{name}' has an AP50 of only {ap:.0f} on your images, so yours "
                "will be learned too, under the same name."
            )
            missed.append(name)
    return missed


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
