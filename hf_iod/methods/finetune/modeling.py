"""The fine-tuning baseline: one LoRA set and one class head."""

from typing import Any

from transformers import PreTrainedConfig

from hf_iod.modeling.adapted_path import AdaptedPath, AdaptedPathDetector
from hf_iod.modeling.heads import GrowingHead


class FinetuneConfig(PreTrainedConfig):
    model_type = "hf_iod_finetune"


class FinetuneDetector(AdaptedPathDetector):
    config_class = FinetuneConfig

    def build(self, **settings: Any) -> None:
        self.path = AdaptedPath(self.detector.transformer, settings["rank"], frozen_boxes=False)
        self.head = GrowingHead(self.detector.transformer.width)
