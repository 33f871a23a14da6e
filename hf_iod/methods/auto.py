"""Importing this teaches the Auto classes and `pipeline` of transformers about our models."""

import os
from typing import Any

from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES
from transformers.pipelines import PIPELINE_REGISTRY

from hf_iod.hub.history import History
from hf_iod.hub.loading import open_history
from hf_iod.methods import KINDS, kind_of
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.pipeline import IncrementalPipeline
from hf_iod.modeling.processor import IncrementalImageProcessor


def model_of(history: History) -> IncrementalDetector:
    return kind_of(history.manifest).model.from_history(history)


def open_model(source: str | os.PathLike[str], revision: str | None = None) -> IncrementalDetector:
    return model_of(open_history(source, revision))


def _register(model: Any) -> None:
    config = model.config_class
    AutoConfig.register(config.model_type, config)
    AutoModelForObjectDetection.register(config, model)
    processors: dict[str, type] = dict.fromkeys(("torchvision", "pil"), IncrementalImageProcessor)
    AutoImageProcessor.register(config, image_processor_classes=processors)
    # Without this, the pipeline works but logs that the model is not supported.
    MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES[config.model_type] = model.__name__


for _method in KINDS.values():
    _register(_method.model)
PIPELINE_REGISTRY.supported_tasks["object-detection"]["impl"] = IncrementalPipeline
