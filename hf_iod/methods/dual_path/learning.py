"""Dual-Path's training: LoRA in task 1 only, then the heads alone, with replay."""

import math
from functools import partial

import torch

from hf_iod.hub.manifest import Task
from hf_iod.methods.dual_path.configuration import DualPathOptions
from hf_iod.methods.dual_path.modeling import DualPathDetector
from hf_iod.methods.dual_path.replay import Moments, replay_loss
from hf_iod.training.adapted_path import train_path
from hf_iod.training.base_recall import note_base_recall
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.heads import HeadObjective, can_fix_queries, fix_queries, train_head_alone
from hf_iod.training.loop import Step
from hf_iod.training.losses import Losses
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer


def learn_task(
    model: DualPathDetector, data: TaskData, trainer: Trainer, options: DualPathOptions
) -> Task:
    data, trainer = trainer.framed(data)
    note_base_recall(model, data, trainer)
    task, first_column = Task(classes=data.classes), model.head.class_count
    model.grow(data.number, task)
    model.to(trainer.run.device)
    adapting = first_column == 0 and options.lora
    replay = partial(_replay_losses, model, options, len(data.classes)) if first_column else None
    fixed_queries = can_fix_queries(options, model.path.transformer.two_stage)
    if fixed_queries and adapting:  # the adapters have learned nothing yet
        queries = fix_queries(trainer, data, model.base_queries)
        train_head_alone(trainer, "warm-up", HeadObjective(model.head), queries, options)
    if adapting or not fixed_queries:
        train_path(trainer, data, options, model.path, model.head, adapting, replay)
    if fixed_queries:
        queries = fix_queries(trainer, data, model.path.read, first_column)
        train_head_alone(trainer, "head", HeadObjective(model.head, replay), queries, options)
    _fit_gaussians(model, data, trainer.store)
    return task


def _replay_losses(
    model: DualPathDetector, options: DualPathOptions, classes: int, objects: int, step: Step
) -> Losses:
    generator = torch.Generator().manual_seed(step.seed)
    per_class, weight = max(math.ceil(objects / classes), 1), options.replay_weight * step.share
    return {
        f"replay {stage}": weight
        * replay_loss(head, list(model.gaussians[stage][:-1]), per_class, generator)
        for stage, head in model.heads().items()
        if options.replay in ("both", stage)
    }


def _fit_gaussians(model: DualPathDetector, data: TaskData, store: FeatureStore) -> None:
    heads = model.heads()
    moments = {stage: Moments(model.gaussians[stage][-1]) for stage in heads}
    for sample, features in store.stream(data.positives, "fitting Gaussians"):
        # Cached queries have no first-stage features.
        queries = model.path(features.maps) if "first" in heads else model.path.read(features)
        for stage, head in heads.items():
            inputs = getattr(queries, "tokens" if stage == "first" else "hidden")[0]
            moments[stage].add(inputs, head.tasks[-1](inputs), len(data.labels_of(sample)))
    for each in moments.values():
        each.store(store.run)
