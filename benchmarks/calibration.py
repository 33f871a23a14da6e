"""F1 at the default threshold beside the best threshold's, and AP, for saved models."""

import argparse
from pathlib import Path

import numpy as np

from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus
from hf_iod.detections import DEFAULT_THRESHOLD
from hf_iod.learning.evaluation import detect_all, scores_of
from hf_iod.learning.unseen import samples_to_score
from hf_iod.methods.auto import open_model
from hf_iod.metrics import voc
from hf_iod.metrics.scores import mean_ap
from hf_iod.training.run import plain_run


def f1_at(curves: list[voc.Curve], threshold: float) -> float:
    """Over all objects, in percent."""
    true, false = np.sum([curve.counts_over(threshold) for curve in curves], 0)
    return 200 * true / (true + false + sum(curve.positives for curve in curves))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--revision")
    args = parser.parse_args()
    tune_allocator()
    corpus = read_corpus(args.data)
    for folder in args.models:
        model = open_model(folder, args.revision)
        samples = samples_to_score(corpus, None, model.history)
        detections = detect_all(model, plain_run(), samples, unknown=False)
        objects, classes = [s.boxes for s in samples], list(model.state.columns)
        curves = list(voc.curves(detections, objects, classes).values())
        best, threshold = max((f1_at(curves, t), t) for t in np.arange(0.05, 1, 0.05))
        coco, plain = (scores_of(model, detections, samples, ap) for ap in ("coco", "voc"))
        first = mean_ap(plain["per_class"], model.history.manifest.tasks[0].classes)
        print(
            f"{folder}: F1 {f1_at(curves, DEFAULT_THRESHOLD):.1f}; {best:.1f} at {threshold:.2f}. "
            f"AP50 {plain['map50']:.1f}, of task 1's classes {first:.1f}. "
            f"COCO AP {coco['map']:.1f}, AP75 {coco['map75']:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
