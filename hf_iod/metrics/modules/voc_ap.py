"""VOC AP for `evaluate.load`."""

from typing import Any

import evaluate

from hf_iod.metrics.evaluate_base import ReadsRows, compute, module_info


class VocAp(ReadsRows, evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(**module_info("Pascal VOC AP at an IoU of 0.5, in percent."))

    def _compute(self, predictions: Any, references: Any, eleven_point: bool = False) -> Any:
        return compute(predictions, references, "voc07" if eleven_point else "voc")
