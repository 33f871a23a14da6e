"""Improving known classes with new images, and without the old ones.

The classes' head is copied and trained further. Its other classes go on using the original. The
copy also stores the means of the new images' objects, and of its false positives there, which the
class statistics then weigh for and against its boxes.
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torchvision.ops import nms

from hf_iod.boxes import cxcywh_to_xyxy
from hf_iod.data.records import Sample
from hf_iod.data.splits import subsample
from hf_iod.errors import OptionError
from hf_iod.methods.append_only import class_summaries as summaries
from hf_iod.methods.append_only.configuration import FALSE_POSITIVE, AppendOnlyOptions
from hf_iod.methods.append_only.expert_training import (
    WARM_START_SHARE,
    extract_features,
    schedule_for,
    train_expert,
)
from hf_iod.methods.append_only.gate import CONFIDENT_SCORE
from hf_iod.methods.append_only.heads import Head
from hf_iod.methods.append_only.linear_training import design_of, update_classifier
from hf_iod.methods.append_only.modeling import AppendOnlyDetector
from hf_iod.methods.append_only.pooling import describe_queries
from hf_iod.modeling.features import Features
from hf_iod.modeling.postprocess import DUPLICATE_IOU
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

_MAX_FALSE_POSITIVES = 32  # stored one by one, beside their mean
_MIN_NEGATIVES = 32  # images


def heads_to_update(model: AppendOnlyDetector, data: TaskData) -> list[tuple[Head, dict[str, int]]]:
    """Each head that has some of the task's classes, with their outputs by name."""
    names, updates = list(model.state.columns), []
    present = {name for sample in data.samples for name in data.labels_of(sample)}
    for entry in model.active:
        pairs = zip(entry.classes, entry.outputs, strict=True)
        outputs = {names[index]: output for index, output in pairs if names[index] in data.classes}
        if outputs and isinstance(entry.head, Head):
            # A class with no box here gets a copy of its own, or it would train on negatives alone.
            parts = (
                {n: o for n, o in outputs.items() if (n in present) == side}
                for side in (True, False)
            )
            updates += [(entry.head, part) for part in parts if part]
        elif outputs and entry.head:
            raise OptionError(
                f"'{min(outputs)}' was saved in format version 1, which cannot be updated. Drop it "
                "with `hf-iod edit`, and learn it again from all of its images."
            )
    if len({head.helper for head, _ in updates}) > 1:
        raise OptionError("These classes had different --second-look models. Update them in turn.")
    return updates


def with_some_negatives(data: TaskData) -> TaskData:
    """Images with none of the task's objects cost as much to extract, and teach less."""
    positives = data.positives
    negatives = [sample for sample in data.samples if not data.labels_of(sample)]
    count = max(len(positives) // 4, _MIN_NEGATIVES)
    return data.with_samples(positives + subsample(negatives, count))


def update_head(
    model: AppendOnlyDetector,
    old: Head,
    id_: str,
    data: TaskData,
    outputs: dict[str, int],
    trainer: Trainer,
    options: AppendOnlyOptions,
) -> Head:
    images = old.record.images + len(data.positives)
    record = old.record.model_copy(
        update={"id": id_, "columns": outputs, "images": images}, deep=True
    )
    head = model.add_head(record, old.helper)
    head.load_state_dict(old.state_dict())
    if positives := len(data.positives):
        _train_further(model, head, data, outputs, positives / images, trainer, options)
        _add_class_summaries(model, head, data, outputs, trainer)
    note = f"Updated {', '.join(outputs)} from {positives} images that have such objects."
    if count := _add_false_positives(model, head, data, outputs, trainer):
        note += f" The other images had {count} false detections; boxes like those now score lower."
    trainer.note(note)
    return head


def _train_further(
    model: AppendOnlyDetector,
    head: Head,
    data: TaskData,
    outputs: dict[str, int],
    new_share: float,
    trainer: Trainer,
    options: AppendOnlyOptions,
) -> None:
    """`new_share` is the new images' share of all that the head has seen."""
    if head.classifier:
        update_classifier(head.classifier, list(outputs.values()), design_of(model, data, trainer))
        trainer.trained.update(head.classifier.parameters())
    elif head.expert:
        data, inputs = with_some_negatives(data), partial(model.expert_inputs, grid=head.grid)
        extract_features(trainer.store, inputs, data.samples)
        before = [parameter.clone() for parameter in head.expert.parameters()]
        schedule = replace(schedule_for(data, options, trainer, WARM_START_SHARE), rate=0.5)
        train_expert(
            trainer,
            f"update {head.record.id.split('_')[1]}",
            head.expert,
            inputs,
            data,
            outputs,
            [],
            schedule,
        )
        # Interpolating with the old weights (WiSE-FT) keeps what only the old images taught.
        for parameter, old in zip(head.expert.parameters(), before, strict=True):
            parameter.lerp_(old, 1 - new_share**0.5)


def _add_class_summaries(
    model: AppendOnlyDetector, head: Head, data: TaskData, outputs: dict[str, int], trainer: Trainer
) -> None:
    labels, means = list(outputs.values()), {}
    samples = summaries.some_of_each_class(data.samples, data.classes, 16)
    for name, _ in head.extra_means.named_buffers():
        describe = partial(summaries.describe_boxes, model, name, head.grid)
        described = summaries.describe_objects(trainer.store, samples, outputs, describe)
        means[name] = summaries.class_means(*described, labels)
    _append_means(head, means, labels)
    if head.helper:
        summaries.add_prototypes(head, trainer.store, model.second_look(head.helper), data, outputs)


def _add_false_positives(
    model: AppendOnlyDetector, head: Head, data: TaskData, outputs: dict[str, int], trainer: Trainer
) -> int:
    """From images with none of the classes: elsewhere, an unmatched box may be a missing label."""
    names = [name for name, _ in head.extra_means.named_buffers()]

    def read(sample: Sample, features: Features) -> tuple[Tensor, list[Tensor]]:
        logits, boxes = _propose(model, head, features)
        scores = logits[:, list(outputs.values())].amax(1).sigmoid()
        kept = nms(cxcywh_to_xyxy(boxes), scores, DUPLICATE_IOU)[:4]
        kept = kept[scores[kept] > CONFIDENT_SCORE]
        describe = partial(summaries.describe_boxes, model, grid=head.grid, features=features)
        return scores[kept].cpu(), [describe(n, boxes=boxes[kept]) for n in names if len(kept)]

    negatives = [sample for sample in data.samples if not sample.only(outputs).boxes]
    found = trainer.store.map(
        read, subsample(negatives, 4 * _MIN_NEGATIVES), "finding false positives"
    )
    found = [each for each in found if len(each[0])]
    if not found:
        return 0
    scores = torch.cat([each[0] for each in found])
    worst, means = scores.argsort(descending=True, stable=True)[:_MAX_FALSE_POSITIVES], {}
    for index, name in enumerate(names):
        described = torch.cat([each[1][index] for each in found])
        means[name] = torch.cat([described.mean(0, keepdim=True), described[worst]])
    _append_means(head, means, [FALSE_POSITIVE] * (len(worst) + 1))
    return len(scores)


def _propose(model: AppendOnlyDetector, head: Head, features: Features) -> tuple[Tensor, Tensor]:
    """One image's logits and boxes."""
    if head.expert:
        logits, boxes, _ = head.expert(model.expert_inputs(features, head.grid), features.size_wh)
        return logits[0], boxes[0]
    assert head.classifier
    queries = model.base_queries(features)
    return head.classifier(describe_queries(queries, features.maps))[0], queries.boxes[0].float()


def _append_means(head: Head, means: dict[str, Tensor], labels: list[int]) -> None:
    for name, new in means.items():
        old = head.extra_means.get_buffer(name)
        head.extra_means.register_buffer(name, torch.cat([old, new.to(old)]))
    head.record.extra_means += labels
