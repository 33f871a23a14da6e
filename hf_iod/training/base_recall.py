"""How many of a task's objects the base already has a box on."""

from typing import Any

import torch
from torch import Tensor

from hf_iod.boxes import box_iou, cxcywh_to_xyxy
from hf_iod.data.records import Sample
from hf_iod.data.splits import some_of_each_class
from hf_iod.modeling.features import Features
from hf_iod.training.batches import normalized_boxes
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

ENOUGH_RECALL = 0.7
_SURVEY_IMAGES = 24


def base_recall(model: Any, data: TaskData, trainer: Trainer) -> tuple[float, float]:
    """Of the base's confident boxes, and of all of them, as means over the classes."""
    per_class = max(_SURVEY_IMAGES // len(data.classes), 4)
    samples = some_of_each_class(data.samples, data.classes, per_class, 100)

    def read(sample: Sample, features: Features) -> Tensor:
        queries = model.base_queries(features)
        boxes = cxcywh_to_xyxy(queries.boxes[0].float().cpu())
        covers = box_iou(cxcywh_to_xyxy(normalized_boxes(sample)), boxes) > 0.5
        return torch.stack([(covers & (queries.objectness[0].cpu() > 0)).any(1), covers.any(1)], 1)

    covered = torch.cat(trainer.store.map(read, samples, "trying the base")).float()
    objects = [box for sample in samples for box in sample.boxes]
    recalls = []
    for name in data.classes:
        own = torch.tensor([box.name == name for box in objects])
        plain = own & ~torch.tensor([box.difficult for box in objects])
        recalls.append(covered[plain if plain.any() else own].mean(0))
    confident, any_box = torch.stack(recalls).mean(0).tolist()
    return confident, any_box


def note_base_recall(model: Any, data: TaskData, trainer: Trainer) -> None:
    """For a method that keeps the base's boxes, or stays near them."""
    confident, any_box = base_recall(model, data, trainer)
    note = (
        f"The base's boxes have a recall of {any_box:.0%} on these objects, and its confident "
        f"ones {confident:.0%}."
    )
    if confident < ENOUGH_RECALL:
        note += (
            " This method keeps the base's boxes, so that caps its result. Use a base that finds "
            "such objects, or --method append-only, which learns boxes of its own."
        )
    trainer.note(note)
