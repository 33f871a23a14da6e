"""Making a starter: an expert for every object of many datasets, and their classes' statistics."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import some_of_each_class, subsample
from hf_iod.data.tiling import CLEAR_OBJECT_PIXELS, image_size_for
from hf_iod.detectors.pinning import Pin
from hf_iod.methods.append_only.configuration import (
    DEFAULT_TOKEN_STRIDE,
    HeadRecord,
    StatisticsRecord,
)
from hf_iod.methods.append_only.heads.expert import ExpertHead
from hf_iod.methods.append_only.statistics import ClassStatistics
from hf_iod.methods.append_only.training.expert import ExpertTraining, Schedule, standardize_inputs
from hf_iod.methods.append_only.training.summaries import (
    describe_objects,
    fit_statistics,
)
from hf_iod.methods.append_only.training.views import WINDOW_SIDE, Views
from hf_iod.starter import About, Starter
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.trainer import Trainer

BATCH_SIZE, REUSE, WEIGHT_DECAY = 16, 6, 0.05
MAX_IMAGE_SIZE = 480
_RIVAL_IMAGES, _MIN_RIVAL_IMAGES = 32, 5  # for each class

Part = tuple[list[Sample], list[str], FeatureStore]  # of one dataset, at the size that it needs


def pretrain(
    model: Any, helper: Pin, datasets: Sequence[tuple[Corpus, int]], trainer: Trainer, steps: int
) -> Starter:
    head, parts = blank_head(model, helper), parts_of(datasets, trainer.store)
    sizes = {
        sample.image: store.input_format.size_wh(*sample.size_wh)
        for samples, _, store in parts
        for sample in samples
    }
    samples = [sample for own, _, _ in parts for sample in own]
    outputs = {name: 0 for _, classes, _ in parts for name in classes}
    # Small views let it see more of the pictures in the same time.
    views = Views(
        samples, outputs, lambda s: sizes[s.image], True, outputs, trainer.seed, WINDOW_SIDE
    )
    standardize_inputs(head.expert, head.inputs, trainer.store, views)
    schedule = Schedule(steps, BATCH_SIZE, REUSE, weight_decay=WEIGHT_DECAY)
    ExpertTraining(trainer, "starter", head.expert, head.inputs, schedule).until(1, views)
    classes, everyday = everyday_statistics(head, parts)
    about = About(base=trainer.store.base_digest, dinov2=helper.sha256, classes=classes)
    return Starter(about, head.expert.state_dict(), everyday.state_dict())


def blank_head(model: Any, helper: Pin) -> ExpertHead:
    model.add_statistics(StatisticsRecord(id="starter", classes=1, widths={}))
    record = HeadRecord(
        id="starter",
        kind="expert",
        statistics="starter",
        outputs=1,
        columns={},
        images=0,
        inputs=["fine", "tokens"],
        dinov2_width=model.dinov2(helper).width,
        token_stride=DEFAULT_TOKEN_STRIDE,
    )
    return model.add_head(record, helper)


def parts_of(datasets: Sequence[tuple[Corpus, int]], store: FeatureStore) -> list[Part]:
    parts = []
    for corpus, most in datasets:
        own = subsample([s for split in corpus.splits.values() for s in split if s.boxes], most)
        size = image_size_for(own, corpus.classes, MAX_IMAGE_SIZE)
        parts.append((own, corpus.classes, store.at_size(size)))
    return parts


def everyday_statistics(head: ExpertHead, parts: list[Part]) -> tuple[list[str], ClassStatistics]:
    """Of DINOv2's last layer, on the objects that are large enough to be recognised."""
    names, descriptors, labels, width = list[str](), [], [], head.record.dinov2_width
    for samples, classes, store in parts:
        clear = [
            replace(s, boxes=tuple(b for b in s.boxes if b.w * b.h > CLEAR_OBJECT_PIXELS**2))
            for s in samples
        ]
        chosen = some_of_each_class(clear, classes, _RIVAL_IMAGES, 2)
        counts = Counter(name for sample in chosen for name in {b.name for b in sample.boxes})
        common = [name for name in classes if counts[name] >= _MIN_RIVAL_IMAGES]
        if chosen := [own for sample in chosen if (own := sample.only(common)).boxes]:
            outputs = {name: output for output, name in enumerate(common, len(names))}
            described = describe_objects(store, chosen, outputs, ["dinov2"], head.describe)
            descriptors.append(described.descriptors["dinov2"][:, :width])
            labels.append(described.labels)
            names += common
    statistics = ClassStatistics(len(names), width)
    fit_statistics(statistics, torch.cat(descriptors), torch.cat(labels))
    return names, statistics
