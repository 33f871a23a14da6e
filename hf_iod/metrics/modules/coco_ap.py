"""COCO AP for `evaluate.load`."""

from typing import Any

import evaluate

from hf_iod.metrics.evaluate_base import ReadsRows, compute, module_info


class CocoAp(ReadsRows, evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(**module_info("COCO AP, AP50 and AP75, in percent."))

    def _compute(self, predictions: Any, references: Any) -> Any:
        return compute(predictions, references, "coco")
