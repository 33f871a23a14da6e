"""`evaluate`: a model's scores on images that it did not train on, and a report of its errors."""

from pathlib import Path
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import EvaluateOptions
from hf_iod.console import is_main_process, say
from hf_iod.hub.loading import open_history
from hf_iod.learning.scored_data import corpus_to_score, require_objects
from hf_iod.learning.unseen import samples_to_score
from hf_iod.media.output_files import OutputFolder
from hf_iod.metrics.by_picture import picture_scores
from hf_iod.metrics.error_analysis import analyse_errors
from hf_iod.metrics.error_kinds import costs_of
from hf_iod.metrics.scores import Scores
from hf_iod.options import RunOptions

REPORT = "report.html"


def evaluate(model: PathLike, data: Any, **options: Any) -> Scores:
    """Returns `map50`, and by class `per_class` (AP50), `precision`, `recall` and `support`."""
    settings = EvaluateOptions.parse(options)
    out = OutputFolder(Path(settings.out), [REPORT]) if settings.out else None
    history = open_history(model, settings.revision)
    classes = history.manifest.classes
    corpus = corpus_to_score(data, settings, history.manifest)
    samples = samples_to_score(corpus, settings.split, [history])
    if not settings.unknown:
        require_objects(samples, classes)
    # PyTorch takes seconds to import, so mistakes are reported first.
    from hf_iod.display.error_report import write_error_report
    from hf_iod.learning.evaluation import detect_all, retention_caveat, scores_of
    from hf_iod.methods.auto import model_of
    from hf_iod.training.run import plain_run

    run = plain_run(RunOptions(device=settings.device, precision=settings.precision))
    detector = model_of(history)
    detections = detect_all(detector, run, samples, settings.unknown, settings.tile)
    scores = scores_of(
        detector, detections, samples, settings.ap, settings.unknown, settings.threshold
    )
    objects, thresholds = [sample.boxes for sample in samples], scores["thresholds"]
    errors = analyse_errors(detections, objects, classes, thresholds)
    costs = costs_of(detections, objects, classes, settings.ap)
    scores["errors"] = {kind: {"count": errors.kinds[kind], "cost": costs[kind]} for kind in costs}
    scores["pictures"] = picture_scores([d.shown(thresholds) for d in detections], objects, classes)
    flags = [each.unfamiliar for each in detections]
    scores["unfamiliar"] = None if None in flags else flags.count(True)
    if errors.label_gaps:
        say(
            f"Confident detections where there is no label: {len(errors.label_gaps)}. If they "
            "are right, labels are missing and these scores are too low. "
            f"{'The report' if out else '--out DIR'} shows them."
        )
    if out and is_main_process():
        title = f"{Path(model).name}, {history.manifest.revisions[-1]}"
        with out.writing(REPORT) as path:
            write_error_report(path, title, scores, errors, samples, classes)
        say(f"Wrote the report to {out.path / REPORT}")
    if caveat := retention_caveat(detector):
        say(caveat)
    return scores
