"""How append-only learns a task: a head for its new classes, and a copy of each updated head."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from hf_iod.boxes import box_iou, cxcywh_to_xyxy
from hf_iod.data.records import Sample
from hf_iod.data.splits import hold_out, subsample
from hf_iod.detectors.pinning import Pin, pin
from hf_iod.errors import DatasetError, ModelError, OptionError
from hf_iod.hub.manifest import Task
from hf_iod.methods.append_only import class_summaries as summaries
from hf_iod.methods.append_only.configuration import (
    DEFAULT_SECOND_LOOK,
    DEFAULT_TOKEN_STRIDE,
    AppendOnlyOptions,
    HeadRecord,
    StatisticsRecord,
    TaskStructure,
    part_id,
)
from hf_iod.methods.append_only.examples import BACKGROUND
from hf_iod.methods.append_only.expert_training import (
    WARM_START_SHARE,
    extract_features,
    schedule_for,
    standardize_inputs,
    train_expert,
)
from hf_iod.methods.append_only.gate import MIN_DOMAIN_SIMILARITY
from hf_iod.methods.append_only.heads import Head
from hf_iod.methods.append_only.linear_training import design_of, fit_classifier
from hf_iod.methods.append_only.modeling import AppendOnlyDetector
from hf_iod.methods.append_only.pooling import backbone_width
from hf_iod.methods.append_only.second_look import TokenGrid
from hf_iod.methods.append_only.updating import heads_to_update, update_head, with_some_negatives
from hf_iod.modeling.features import Features
from hf_iod.training.batches import normalized_boxes
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

ENOUGH_RECALL = 0.7  # of the base on a task's objects, for a linear classifier to do
TUNING_SHARE = 0.15  # of the training images, held out to calibrate
_SURVEY_IMAGES, _MAX_TUNING_IMAGES = 48, 300


def learn_task(
    model: AppendOnlyDetector, data: TaskData, trainer: Trainer, options: AppendOnlyOptions
) -> Task:
    updates, structure = heads_to_update(model, data), TaskStructure()
    helper = updates[0][0].helper if updates else _second_look(model, trainer, options.second_look)
    for head, outputs in updates:
        _require_same_kind(head, min(outputs), options)
    for index, (head, outputs) in enumerate(updates, 1):
        own = TaskData(data.number, list(outputs), data.samples)
        copy = update_head(model, head, part_id(data.number, index), own, outputs, trainer, options)
        structure.heads.append(copy.record)
    updated = {name for _, outputs in updates for name in outputs}
    if new := [name for name in data.classes if name not in updated]:
        own = TaskData(data.number, new, data.samples)
        learn = _learn_expert if _needs_expert(model, own, trainer, options) else _learn_linear
        grid = _token_grid(model, helper, options.token_stride) if helper else None
        statistics, head = learn(model, own, trainer, options, grid)
        structure.statistics.append(statistics)
        structure.heads.append(head.record)
    learned = {name for record in structure.heads for name in record.columns}
    classes = [name for name in data.classes if name in learned]
    return Task(classes=classes, structure=structure.model_dump(), helper=helper)


def _require_same_kind(head: Head, name: str, options: AppendOnlyOptions) -> None:
    look = options.second_look
    other_kind = options.adapt == ("never" if head.expert else "always")
    other_look = look != DEFAULT_SECOND_LOOK and (
        (None if look == "none" else pin(look)[0].sha256) != (head.helper and head.helper.sha256)
    )
    other_stride = head.grid and options.token_stride not in (None, head.grid.stride)
    if other_kind or other_look or other_stride:
        raise OptionError(
            f"--update keeps the --adapt, --second-look and --token-stride that '{name}' was "
            "learned with. To change them, drop it (`hf-iod edit`) and learn it again from all of "
            "its images."
        )


def _token_grid(model: AppendOnlyDetector, helper: Pin, stride: int | None) -> TokenGrid:
    """By default that of the earlier heads, so that DINOv2 still runs once for an image."""
    grids = [head.grid for head in model.heads.values() if head.grid]
    earlier = (grid.stride for grid in reversed(grids) if grid.pin.sha256 == helper.sha256)
    return TokenGrid(helper, stride or next(earlier, DEFAULT_TOKEN_STRIDE))


def _second_look(model: AppendOnlyDetector, trainer: Trainer, name: str) -> Pin | None:
    if name == "none":
        return None
    try:
        return model.second_look(pin(name)[0]).pin
    except ModelError:
        if name != DEFAULT_SECOND_LOOK:
            raise
    trainer.note(
        f"{name} could not be loaded, so this task uses the base's features alone, which is less "
        "accurate. To redo it later, drop its classes (`hf-iod edit`) and learn them again."
    )
    return None


def _needs_expert(
    model: AppendOnlyDetector, data: TaskData, trainer: Trainer, options: AppendOnlyOptions
) -> bool:
    if options.adapt != "auto":
        kind = "an expert" if options.adapt == "always" else "a classifier on the base's boxes"
        trainer.note(f"Training {kind}, because of --adapt {options.adapt}.")
        return options.adapt == "always"
    recall = base_recall(model, data, trainer)
    found = f"The base detects {recall:.0%} of these objects, under some name."
    if recall < ENOUGH_RECALL:
        trainer.note(
            f"{found} That is under {ENOUGH_RECALL:.0%}, so a small detector (an expert) is "
            "trained for them. --adapt never is quicker, and less accurate."
        )
    else:
        trainer.note(
            f"{found} So a classifier on its boxes is enough. If objects are missed, drop these "
            "classes (`hf-iod edit`) and learn them again with --adapt always."
        )
    return recall < ENOUGH_RECALL


def base_recall(model: AppendOnlyDetector, data: TaskData, trainer: Trainer) -> float:
    """The mean over classes of the share of objects that a confident box of the base covers."""
    per_class = max(_SURVEY_IMAGES // len(data.classes), 8)
    samples = summaries.some_of_each_class(data.samples, data.classes, per_class, 100)

    def read(sample: Sample, features: Features) -> Tensor:
        queries = model.base_queries(features)
        boxes = cxcywh_to_xyxy(queries.boxes[0, queries.objectness[0] > 0].float().cpu())
        return (box_iou(cxcywh_to_xyxy(normalized_boxes(sample)), boxes) > 0.5).any(1)

    covered = torch.cat(trainer.store.map(read, samples, "trying the base")).float()
    objects = [box for sample in samples for box in sample.boxes]
    recalls = []
    for name in data.classes:
        own = torch.tensor([box.name == name for box in objects])
        plain = own & ~torch.tensor([box.difficult for box in objects])
        recalls.append(covered[plain if plain.any() else own].mean())
    return torch.stack(recalls).mean().item()


def _learn_linear(
    model: AppendOnlyDetector,
    data: TaskData,
    trainer: Trainer,
    options: AppendOnlyOptions,
    grid: TokenGrid | None,
) -> tuple[StatisticsRecord, Head]:
    design = design_of(model, data, trainer)
    covered = set(design.examples.label.tolist()) - {BACKGROUND}
    for label, name in enumerate(data.classes):
        if label not in covered:
            message = f"The base has no box on any '{name}'. Learn it with --adapt always."
            if not covered:
                raise DatasetError(f"{message} Nothing was saved.")
            trainer.note(f"{message} It is left out of this task.")
    # DINOv2 is slow, and its descriptors of these classes serve only against a later expert.
    images = {"decoder": 200, "backbone": 200, "dinov2": 16}
    statistics, head = _add_head(model, data, trainer, grid, "linear", images)
    head.record.columns = {n: o for n, o in head.record.columns.items() if o in covered}
    tuning = {sample.image for sample in _tuning_images(data.samples)}
    held_out = torch.tensor([sample.image in tuning for sample in data.samples])[
        design.examples.image
    ]
    assert head.classifier
    fit_classifier(head.classifier, design, held_out)
    trainer.trained.update(head.classifier.parameters())
    return statistics, head


def _learn_expert(
    model: AppendOnlyDetector,
    data: TaskData,
    trainer: Trainer,
    options: AppendOnlyOptions,
    grid: TokenGrid | None,
) -> tuple[StatisticsRecord, Head]:
    earlier = [head for head in model.heads.values() if head.expert and head.grid == grid]
    parent = max(earlier, key=lambda head: head.record.images, default=None)
    data, inputs = with_some_negatives(data), partial(model.expert_inputs, grid=grid)
    extract_features(trainer.store, inputs, data.samples)
    images = {"backbone": 200, "dinov2": 200}
    statistics, head = _add_head(model, data, trainer, grid, "expert", images)
    assert head.expert
    if parent:
        shared = parent.expert.state_dict()
        own = [name for name in shared if name.startswith(("predictors", "calibration"))]
        head.expert.load_state_dict({k: v for k, v in shared.items() if k not in own}, strict=False)
    else:
        standardize_inputs(head.expert, inputs, trainer.store, data.positives)
    schedule = schedule_for(data, options, trainer, WARM_START_SHARE if parent else 1)
    held_out = subsample(_tuning_images(data.samples), _MAX_TUNING_IMAGES)
    calibration = train_expert(
        trainer, "expert", head.expert, inputs, data, data.columns(), held_out, schedule
    )
    head.expert.calibration.copy_(torch.tensor(calibration))
    return statistics, head


def _tuning_images(samples: list[Sample]) -> list[Sample]:
    return hold_out(samples, TUNING_SHARE, "tuning")[1]


def _add_head(
    model: AppendOnlyDetector,
    data: TaskData,
    trainer: Trainer,
    grid: TokenGrid | None,
    kind: Literal["linear", "expert"],
    images_per_class: dict[str, int],
) -> tuple[StatisticsRecord, Head]:
    """An untrained head, with its prototypes and the statistics of the descriptors named."""
    look = model.second_look(grid.pin) if grid else None
    id_, count, dinov2_width = part_id(data.number, 0), len(data.classes), look.width if look else 0
    widths = {
        "decoder": model.detector.transformer.width + 1,
        "backbone": backbone_width(model.detector.backbone.channels),
        "dinov2": 5 * dinov2_width,
    }
    widths = {name: widths[name] for name in images_per_class if widths[name]}
    record = StatisticsRecord(id=id_, classes=count, widths=widths)
    for name, statistics in model.add_statistics(record).items():
        most = min(images_per_class[name], max(summaries.MAX_IMAGES // count, 8))
        samples = summaries.some_of_each_class(data.samples, data.classes, most)
        describe = partial(summaries.describe_boxes, model, name, grid)
        described = summaries.describe_objects(trainer.store, samples, data.columns(), describe)
        summaries.fit_statistics(statistics, *described)
    head = model.add_head(
        HeadRecord(
            id=id_,
            kind=kind,
            statistics=id_,
            outputs=count,
            columns=data.columns(),
            images=len(data.positives),
            dinov2_width=dinov2_width,
            token_stride=grid.stride if grid else None,
            min_similarity=MIN_DOMAIN_SIMILARITY if grid and kind == "expert" else None,
        ),
        grid.pin if grid else None,
    )
    if look:
        summaries.add_prototypes(head, trainer.store, look, data, data.columns())
    return record, head
