"""Recording what a task's pictures look like."""

from collections.abc import Sequence

import torch

from hf_iod.data.records import Sample
from hf_iod.data.splits import subsample
from hf_iod.hub.manifest import SceneRecord, Task
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.scenes import MIN_PICTURES
from hf_iod.training.feature_store import FeatureStore

MAX_PICTURES = 64


@torch.no_grad()
def scenes_of(
    model: IncrementalDetector,
    task: Task,
    number: int,
    samples: Sequence[Sample],
    store: FeatureStore,
) -> list[SceneRecord]:
    """It adds their statistics to the model. A backbone that goes on learning can have none."""
    if len(samples) < MIN_PICTURES or not task.classes or model.adapts_backbone:
        return []
    record = model.scene_record(task).model_copy(update={"id": f"task{number}_0"})
    descriptors = torch.cat(
        store.at_size(record.framing.image_size).map(
            lambda _, features: model.describe_pictures(features, record).cpu(),
            subsample(samples, MAX_PICTURES),
            "describing the pictures",
        )
    )
    record.width = descriptors.shape[1]
    scene = model.add_scene(record)
    scene.cpu().fit(descriptors)
    scene.to(model.device)
    return [record]
