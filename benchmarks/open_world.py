"""A model's unknowns beside a baseline's, and how many of those that it shows are real.

The baseline keeps the model's known classes, and calls the base's other boxes unknown.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import pad

from hf_iod.boxes import box_iou
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Sample
from hf_iod.detections import UNKNOWN, Detections
from hf_iod.display.tables import figure, table
from hf_iod.inference.predictor import named
from hf_iod.learning.evaluation import store_for
from hf_iod.learning.unseen import samples_to_score
from hf_iod.methods.auto import open_model
from hf_iod.metrics.scores import score_detections
from hf_iod.metrics.voc import boxes_xyxy_of
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.features import Features
from hf_iod.modeling.logits import ABSENT
from hf_iod.modeling.outputs import IncrementalOutput
from hf_iod.modeling.postprocess import postprocess
from hf_iod.training.run import plain_run

KEYS = ["map50", "u_recall", "unknown_ap", "wi", "a_ose"]


def with_base_boxes(
    model: IncrementalDetector, features: Features, output: Any
) -> IncrementalOutput:
    base, count = model.base_queries(features), output.logits.shape[1]
    more = 0, 0, 0, base.boxes.shape[1]
    return IncrementalOutput(
        pad(output.logits, more, value=ABSENT),
        torch.cat([output.pred_boxes, base.boxes], 1),
        pad(base.objectness, (count, 0), value=ABSENT),
        pad(output.score_weights, more),
        output.is_base_class,
    )


def shown_figures(shown: list[Detections], samples: list[Sample], known: list[str]) -> list[str]:
    boxes = found = objects = 0
    for detections, sample in zip(shown, samples, strict=True):
        flagged = detections.boxes_xyxy[detections.labels == UNKNOWN]
        truth = [box for box in sample.boxes if box.name not in known]
        boxes, objects = boxes + len(flagged), objects + len(truth)
        found += min((box_iou(boxes_xyxy_of(truth), flagged) > 0.5).any(1).sum(), len(flagged))
    return [
        str(boxes),
        f"{100 * found / max(boxes, 1):.1f}",
        f"{100 * found / max(objects, 1):.1f}",
    ]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data")
    parser.add_argument("--revision", default="task-1")
    args = parser.parse_args()
    model = open_model(args.model, args.revision)
    samples = samples_to_score(read_corpus(args.data), None, model.history)
    known = model.history.manifest.classes

    def read(sample: Sample, features: Features) -> list[list[Detections]]:
        output = model(features.pixel_values, unknown=True)
        ways = [(output, False), (output, True), (with_base_boxes(model, features, output), True)]
        return [
            [
                named(
                    postprocess(each, 0, threshold, flag), list(model.state.columns), sample.size_wh
                )
                for threshold in (0, 0.5)
            ]
            for each, flag in ways
        ]

    results = store_for(model, plain_run()).map(read, samples, "evaluating")
    rows = [["", *KEYS, "shown", "% real", "% of unknowns"]]
    for way, name in enumerate(["no unknowns", model.history.manifest.method, "the base's boxes"]):
        ranked, shown = ([result[way][i] for result in results] for i in (0, 1))
        scores = score_detections(ranked, [s.boxes for s in samples], known, unknown=True)
        rows.append(
            [name, *(figure(k, scores[k]) for k in KEYS), *shown_figures(shown, samples, known)]
        )
    print(table(rows))


if __name__ == "__main__":
    main()
