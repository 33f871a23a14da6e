"""REAL-OW's training: the general adapters and the task's own, after a warm-up of its head."""

import torch

from hf_iod.data.splits import subsample
from hf_iod.hub.manifest import Task
from hf_iod.methods.real_ow.configuration import RealOwOptions
from hf_iod.methods.real_ow.modeling import RealOwDetector
from hf_iod.methods.real_ow.objective import RealOwObjective
from hf_iod.methods.real_ow.objectness import sums_of
from hf_iod.methods.real_ow.unknowns import WarmUp
from hf_iod.training.base_recall import note_base_recall
from hf_iod.training.batches import BatchLoader
from hf_iod.training.heads import can_fix_queries, fix_queries, train_head_alone
from hf_iod.training.optimizers import ParameterGroups
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

PRIOR_IMAGES = 64


def learn_task(
    model: RealOwDetector, data: TaskData, trainer: Trainer, options: RealOwOptions
) -> Task:
    data, trainer = trainer.framed(data)
    if not model.detector.backbone_only:
        note_base_recall(model, data, trainer)
    task, passes, is_first = Task(classes=data.classes), model.passes, not model.head.tasks
    model.grow(data.number, task)
    model.to(trainer.run.device)
    from_scratch = model.detector.backbone_only and is_first
    if not from_scratch:
        _fit_prior(model, data, trainer)
    if can_fix_queries(options, passes.transformer.two_stage) and not from_scratch:
        queries = fix_queries(trainer, data, model.base_queries if is_first else passes.read_latest)
        train_head_alone(trainer, "warm-up", WarmUp(model, trainer.run, options), queries, options)
    loader = BatchLoader(
        trainer.store, data.columns(), passes.transformer, options, passes.general_in_backbone
    )
    objective = RealOwObjective(model, loader, options)
    groups = _parameter_groups(model, options, from_scratch)
    trainer.fit_adapters(objective, groups, data.positives, options, objective.cycle)
    factor = model.known.calibration().item()
    trainer.note(
        f"CG-NLL factor: {factor:.4g}. At 1, the result is that of --distance mahalanobis."
    )
    return task


def _fit_prior(model: RealOwDetector, data: TaskData, trainer: Trainer) -> None:
    """The queries as the task finds them. A prior that followed them would miss a collapse."""
    sums = trainer.store.map(
        lambda _, features: sums_of(model.passes.read_latest(features).hidden[0]).cpu(),
        subsample(data.positives, PRIOR_IMAGES),
        "measuring queries",
    )
    model.all_queries.fit(torch.stack(sums).sum(0).to(model.device))


def _parameter_groups(
    model: RealOwDetector, options: RealOwOptions, from_scratch: bool
) -> ParameterGroups:
    passes = model.passes
    adapters = [*passes.general.ups(), *passes.specific[-1].ups()]
    if from_scratch:
        adapters += [p for name, p in passes.transformer.named_parameters() if ".lora_" not in name]
    heads = [model.head.tasks[-1], model.unknown_row]
    heads += [passes.proposal_head.tasks[-1]] if passes.proposal_head else []
    of_heads = [parameter for head in heads for parameter in head.parameters()]
    return [(adapters, options.lr), ([*of_heads, passes.gates[-1]], options.head_lr)]
