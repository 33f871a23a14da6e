"""Which classes may be mirrored in training: not a sign that points left, or one with writing."""

import torch
from torch import Tensor

from hf_iod.data.records import Sample
from hf_iod.data.splits import some_of_each_class
from hf_iod.methods.append_only.pooling import pool_backbone
from hf_iod.modeling.features import Features
from hf_iod.training.batches import normalized_boxes
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.task_data import TaskData

MAX_TOLD_APART = 0.8  # of the images; chance is a half
_IMAGES, _MIN_IMAGES = 10, 3  # for each class


def classes_to_mirror(store: FeatureStore, data: TaskData) -> list[str]:
    """Those whose objects cannot be told from their mirror images, going by the other images."""

    def read(sample: Sample, features: Features) -> Tensor:
        boxes = normalized_boxes(sample)[None].to(store.run.device)
        turned = torch.cat([1 - boxes[..., :1], boxes[..., 1:]], -1)
        mirror = Features(features.pixel_values.flip(3), store.backbone, store.runtime)
        seen, mirrored = (
            pool_backbone([features.fine_map], boxes),
            pool_backbone([mirror.fine_map], turned),
        )
        return (seen - mirrored)[0].cpu()

    samples = some_of_each_class(data.samples, data.classes, _IMAGES, 1)
    changes = torch.cat(store.map(read, samples, "trying mirror images"))
    names = [box.name for sample in samples for box in sample.boxes]
    return [name for name in data.classes if _is_two_sided(changes[[n == name for n in names]])]


def _is_two_sided(changes: Tensor) -> bool:
    is_told_apart = (changes * (changes.sum(0) - changes)).sum(1) > 0
    return len(changes) >= _MIN_IMAGES and is_told_apart.float().mean().item() <= MAX_TOLD_APART
