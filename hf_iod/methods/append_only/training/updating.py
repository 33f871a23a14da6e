"""Improving known classes with new images, and without the old ones.

The classes' head is copied and trained further. Its other classes go on using the original. The
copy also stores the means of the new images' objects, and of its false positives there, which the
class statistics then weigh for and against its boxes.
"""

import torch
from torch import Tensor
from torchvision.ops import nms

from hf_iod.boxes import cxcywh_to_xyxy
from hf_iod.data.records import Sample
from hf_iod.data.splits import subsample
from hf_iod.errors import OptionError
from hf_iod.methods.append_only.configuration import FALSE_POSITIVE, AppendOnlyOptions
from hf_iod.methods.append_only.heads.learned import LearnedHead
from hf_iod.methods.append_only.heads.version1 import Version1Head
from hf_iod.methods.append_only.modeling import AppendOnlyDetector
from hf_iod.methods.append_only.training.expert_task import ExpertTask
from hf_iod.methods.append_only.training.linear import design_of, update_classifier
from hf_iod.methods.append_only.training.summaries import add_class_means, append_means
from hf_iod.modeling.features import Features
from hf_iod.modeling.postprocess import DUPLICATE_IOU
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

_FALSE_SCORE = 0.25  # from here on, a detection on a picture with no object is worth correcting
_MAX_FALSE_POSITIVES = 32  # stored one by one, beside their mean
_MAX_NEGATIVES = 128  # images


def heads_to_update(
    model: AppendOnlyDetector, data: TaskData
) -> list[tuple[LearnedHead, dict[str, int]]]:
    """Each head that has some of the task's classes, with their outputs by name."""
    names, updates = list(model.state.columns), []
    present = {name for sample in data.samples for name in data.labels_of(sample)}
    for head, classes, _ in model.active:
        pairs = zip(classes, head.outputs, strict=True)
        outputs = {names[index]: output for index, output in pairs if names[index] in data.classes}
        if outputs and isinstance(head, LearnedHead):
            # A class with no box here gets a copy of its own, or it would train on negatives alone.
            parts = (
                {n: o for n, o in outputs.items() if (n in present) == side}
                for side in (True, False)
            )
            updates += [(head, part) for part in parts if part]
        elif outputs and isinstance(head, Version1Head):
            raise OptionError(
                f"'{min(outputs)}' was saved in format version 1, which cannot be updated. Drop it "
                "with `hf-iod edit`, and learn it again from all of its images, with --classes."
            )
    if len({head.helper for head, _ in updates}) > 1:
        raise OptionError("These classes had different --second-look models. Update them in turn.")
    return updates


def update_head(
    model: AppendOnlyDetector,
    old: LearnedHead,
    id_: str,
    data: TaskData,
    outputs: dict[str, int],
    trainer: Trainer,
    options: AppendOnlyOptions,
) -> LearnedHead:
    positives = len(data.positives)
    changes = {"id": id_, "columns": outputs, "images": old.record.images + positives}
    head = model.add_head(old.record.model_copy(update=changes, deep=True), old.helper)
    head.load_state_dict(old.state_dict())
    head.use(list(outputs.values()), old.rule)
    if positives and head.finds_own_boxes:
        task = ExpertTask(head, data, outputs, trainer, options)
        task.update(f"update {id_}", positives / head.record.images)
    elif positives:
        update_classifier(head.classifier, head.outputs, design_of(model, data, trainer))
        trainer.trained.update(head.classifier.parameters())
    if positives:
        add_class_means(head, trainer.store, data)
    note = f"Updated {', '.join(outputs)} from {positives} images that have such objects."
    if count := _add_false_positives(head, data, trainer):
        note += f" The other images had {count} false detections; boxes like those now score lower."
    trainer.note(note)
    return head


def _add_false_positives(head: LearnedHead, data: TaskData, trainer: Trainer) -> int:
    """From images with none of the classes: elsewhere, an unmatched box may be a missing label."""

    def read(sample: Sample, features: Features) -> tuple[Tensor, dict[str, Tensor]]:
        logits, boxes, _ = head.find(features)
        scores, boxes = logits[0, :, head.outputs].amax(1).sigmoid(), boxes.float()
        kept = nms(cxcywh_to_xyxy(boxes[0]), scores, DUPLICATE_IOU)[:4]
        kept = kept[scores[kept] > _FALSE_SCORE]
        names = head.statistics if len(kept) else ()
        return scores[kept].cpu(), {
            n: head.describe(n, features, boxes[:, kept])[0].cpu() for n in names
        }

    negatives = [sample for sample in data.samples if not sample.only(data.classes).boxes]
    found = trainer.store.map(read, subsample(negatives, _MAX_NEGATIVES), "finding false positives")
    if not (found := [each for each in found if len(each[0])]):
        return 0
    scores = torch.cat([each[0] for each in found])
    worst, means = scores.argsort(descending=True, stable=True)[:_MAX_FALSE_POSITIVES], {}
    for name in head.statistics:
        described = torch.cat([each[1][name] for each in found])
        means[name] = torch.cat([described.mean(0, keepdim=True), described[worst]])
    append_means(head, means, [FALSE_POSITIVE] * (len(worst) + 1))
    return len(scores)
