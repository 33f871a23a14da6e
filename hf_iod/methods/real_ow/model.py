"""REAL-OW's model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from hf_iod.hub.history import Task
from hf_iod.methods.heads import GrowingHead, can_fix_queries, new_rows, train_head_alone
from hf_iod.methods.leftovers import logit_of
from hf_iod.methods.lesson import Groups, Lesson
from hf_iod.methods.model import ABSENT, IncrementalConfig, IncrementalDetector, Scored
from hf_iod.methods.real_ow.adapters import normalised
from hf_iod.methods.real_ow.objective import RealOwObjective
from hf_iod.methods.real_ow.objectness import RunningGaussian
from hf_iod.methods.real_ow.options import RealOwOptions
from hf_iod.methods.real_ow.passes import Passes
from hf_iod.methods.real_ow.unknowns import WarmUp
from hf_iod.training.batches import Feeder
from hf_iod.training.frames import Frames


class RealOwConfig(IncrementalConfig):
    model_type = "hf_iod_real_ow"


class RealOwDetector(IncrementalDetector):
    config_class = RealOwConfig
    needs_pretrained_transformer = False

    def build(self, **settings: Any) -> None:
        width = self.detector.transformer.width
        self.passes = Passes(self.detector, settings)
        self.adapts_backbone = self.passes.general_in_backbone
        self.head, self.unknown_row = GrowingHead(width), new_rows(width, 1)
        self.known, self.all_queries = RunningGaussian(width), RunningGaussian(width)
        self.beta = settings["beta"] if settings["distance"] == "cg-nll" else 0.0
        self.objectness_scales_scores = settings["objectness_scales_scores"]

    def grow(self, task: Task) -> None:
        self.passes.grow(len(task.classes))
        self.head.grow(len(task.classes))

    def latest_head(self) -> nn.Module:
        """The rows that read the latest task's pass."""
        return self.head.tasks[-1] if self.passes.separate else self.head

    def learn(self, lesson: Lesson[RealOwOptions]) -> Task:
        task, options = Task(classes=lesson.classes), lesson.options
        columns = lesson.columns(0 if self.passes.separate else self.head.class_count)
        self.grow(task)
        self.to(lesson.run.device)
        from_scratch = self.detector.backbone_only and lesson.number == 1
        if can_fix_queries(lesson, self.passes.transformer.two_stage) and not from_scratch:
            read = self.passes.read_latest if lesson.number > 1 else self.base_queries
            train_head_alone(lesson, "warm-up", WarmUp(self, lesson.run, options), read, 0)
        levels, live = self.passes.transformer.maps_needed(), self.passes.general_in_backbone
        objective = RealOwObjective(
            self, Feeder(lesson.store, columns, levels, options.augment, live), options
        )
        samples = lesson.with_objects(lesson.samples)
        lesson.train_on_images("training", objective, self._groups(options, from_scratch), samples)
        factor = self.known.calibration(self.beta).item()
        lesson.decide(f"The CG-NLL distance divides the Mahalanobis distance by {factor:.4g}.")
        return task

    def _groups(self, options: RealOwOptions, from_scratch: bool) -> Groups:
        passes = self.passes
        adapters = [*passes.general.ups(), *passes.specific[-1].ups()]
        if from_scratch:
            adapters += [
                p for name, p in passes.transformer.named_parameters() if ".lora_" not in name
            ]
        heads = [self.head.tasks[-1], self.unknown_row]
        heads += [passes.proposal_head.tasks[-1]] if passes.proposal_head else []
        rows = [parameter for head in heads for parameter in head.parameters()]
        return [(adapters, options.lr), ([*rows, passes.gates[-1]], options.head_lr)]

    def adapted_paths(self) -> list[nn.Module]:
        return [self.passes]

    def adapter_gates(self) -> dict[str, Tensor]:
        pairs = zip(self.passes.specific, self.passes.gates, strict=True)
        return {adapters.name: normalised(gates) for adapters, gates in pairs}

    def score(self, frames: Frames, unknown: bool) -> Scored:
        queries = frames.decode(self.passes)
        logits = self.head(queries.hidden)
        log_objectness = self.known.log_objectness(queries.hidden, self.beta)
        unknown_logits = self.unknown_row(queries.hidden)[..., 0]
        if self.objectness_scales_scores:
            logits = logit_of(logsigmoid(logits) + log_objectness[..., None])
            unknown_logits = logit_of(logsigmoid(unknown_logits) + log_objectness)
        if not self.passes.separate:
            return logits, queries.boxes, unknown_logits
        # A class is scored on its own task's pass, and unknowns on the latest.
        total, counts = logits.shape[1], [rows.out_features for rows in self.head.tasks]
        each = total // len(counts)
        blocks = torch.block_diag(*(logits.new_ones(each, count) for count in counts))
        unknown_logits = pad(unknown_logits[:, -each:], (total - each, 0), value=ABSENT)
        return logits.masked_fill(blocks == 0, ABSENT), queries.boxes, unknown_logits
