"""A head for a task's new classes: its statistics, its rivals, and its training."""

from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import Tensor

from hf_iod.data.records import Sample
from hf_iod.data.splits import hold_out, subsample
from hf_iod.detectors.pinning import Pin
from hf_iod.errors import DatasetError
from hf_iod.methods.append_only.configuration import (
    DEFAULT_TOKEN_STRIDE,
    AppendOnlyOptions,
    HeadRecord,
    Rule,
    StatisticsRecord,
    TaskStructure,
    part_id,
)
from hf_iod.methods.append_only.heads.expert import ExpertHead
from hf_iod.methods.append_only.heads.learned import LearnedHead
from hf_iod.methods.append_only.heads.network import MIN_PROPOSAL_SCORE
from hf_iod.methods.append_only.modeling import AppendOnlyDetector
from hf_iod.methods.append_only.pooling import backbone_width
from hf_iod.methods.append_only.training.calibration import MIN_IMAGES, Calibration
from hf_iod.methods.append_only.training.examples import BACKGROUND
from hf_iod.methods.append_only.training.expert_task import EFFORTS, ExpertTask
from hf_iod.methods.append_only.training.held_back import detect_with, report_scores
from hf_iod.methods.append_only.training.linear import design_of, fit_classifier
from hf_iod.methods.append_only.training.summaries import fit_summaries
from hf_iod.starter import Starter
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

TUNING_SHARE = 0.15  # of the training images, held back to calibrate
BACKBONE_SHARE = 0.5  # of its logits, beside a more semantic descriptor
ENOUGH_CLASSES = 5  # with so many rivals, a linear head does without DINOv2 and everyday ones
# From few images, a classifier doubts its own objects; its everyday rivals reject the others.
FEW_IMAGES_CALIBRATION = Calibration(1.0, 1.5)
_MAX_TUNING_IMAGES, _SCATTER_GROUPS, _SURVEY_IMAGES = 300, 4, 9


@dataclass
class NewHead:
    """It adds to `model`, and records what it added in `structure`."""

    model: AppendOnlyDetector
    data: TaskData
    pictures: list[Sample]  # those of `data` before any tiling
    trainer: Trainer
    options: AppendOnlyOptions
    helper: Pin | None
    starter: Starter | None
    structure: TaskStructure

    def learn_expert(self) -> None:
        descriptors = {"dinov2": 1, "detail": BACKBONE_SHARE} if self.helper else {"detail": 1.0}
        # Without DINOv2, the backbone's deeper maps have to say what an object is.
        inputs = ["fine", "tokens"] if self.helper else ["fine", "middle", "coarse"]
        head = self._add("expert", list(descriptors), inputs, has_everyday_rivals=True)
        base = self.model.history.manifest.base.sha256
        start = self.starter.expert if self.starter and self.starter.about.base == base else None
        start = self._expert_of_this_scene(head) or start
        if not start and self.options.starter != "none":
            self.trainer.note(
                "No starter fits these frozen networks, so the expert starts from nothing. "
                "`python -m benchmarks.make_starter` makes one."
            )
        task = ExpertTask(head, self.data, self.data.columns(), self.trainer, self.options)
        task.say_time()
        images = dict.fromkeys(descriptors, EFFORTS[self.options.effort].summary_images)
        fit_summaries(head, self.trainer.store, self.data, images)
        self._use(head, descriptors)
        task.learn(start, subsample(self._tuning_images(), _MAX_TUNING_IMAGES))

    def _expert_of_this_scene(self, new: ExpertHead) -> dict[str, Tensor] | None:
        """The weights of the latest one that finds most of these pictures familiar."""
        model, store, names = self.model, self.trainer.store, list(self.model.state.columns)
        for head, classes, _ in reversed(model.active):
            scene = model.state.scenes.get(names[classes[0]], [None])[-1]
            is_alike = scene and scene.framing.image_size == store.input_format.longest_side
            if is_alike and isinstance(head, ExpertHead) and head.reads_as(new):
                read = partial(_novelty, model, scene)
                samples = subsample(self.pictures, _SURVEY_IMAGES)
                if median(store.map(read, samples, "trying an earlier expert")) < 1:
                    self.trainer.note("The expert starts from an earlier one of the same scene.")
                    return head.expert.state_dict()
        return None

    def learn_linear(self) -> None:
        data, trainer, manifest = self.data, self.trainer, self.model.history.manifest
        if self.options.unlabelled:
            trainer.note(
                "--unlabelled is not used: only an expert (--adapt always) learns from it."
            )
        design = design_of(self.model, data, trainer)
        covered = set(design.examples.label.tolist()) - {BACKGROUND}
        for name in (name for label, name in enumerate(data.classes) if label not in covered):
            message = f"The base has no box on any '{name}'. Learn it with --adapt always."
            if not covered:
                raise DatasetError(f"{message} Nothing was saved.")
            trainer.note(f"{message} It is left out of this task.")
        # The third is what an expert can be compared by. DINOv2 is slow, so it gets few images.
        images = {"decoder": 200, "backbone": 200, "dinov2" if self.helper else "detail": 16}
        is_lonely = len(manifest.learned_classes) + len(data.classes) < ENOUGH_CLASSES
        has_base = bool(manifest.kept_base_classes) or self.options.keep_base_classes
        head = self._add("linear", list(images), [], is_lonely or has_base)
        head.record.columns = {n: o for n, o in head.record.columns.items() if o in covered}
        fit_summaries(head, trainer.store, data, images)
        self._use(head, {"decoder": 1, "backbone": BACKBONE_SHARE})
        tuning, usual = self._tuning_images(), Calibration()
        if head.record.everyday and len(data.with_samples(tuning).positives) < MIN_IMAGES:
            tuning, usual = [], FEW_IMAGES_CALIBRATION
        held_back = {sample.image for sample in tuning}
        is_held_back = torch.tensor([sample.image in held_back for sample in data.samples])

        def report() -> None:
            samples = subsample(tuning, _MAX_TUNING_IMAGES)
            report_scores(trainer, detect_with(head, trainer.store, samples), samples, head)

        is_held_back = is_held_back[design.examples.image]
        fit_classifier(
            head.classifier, design, is_held_back, usual, report if trainer.wants_scores else None
        )
        trainer.trained.update(head.classifier.parameters())

    def _tuning_images(self) -> list[Sample]:
        """Whole pictures are drawn, since a picture's tiles overlap."""
        held = hold_out(self.pictures, TUNING_SHARE, "tuning")[1]
        positives = self.data.with_samples(self.pictures).positives
        if self.data.unlabelled and not self.data.with_samples(held).positives:
            held += positives[1:2]  # self-training has to be checked on something
        images = {sample.image for sample in held}
        return [s for s in self.data.samples if getattr(s.image, "picture", s.image) in images]

    def _add(
        self, kind: Any, descriptors: list[str], inputs: list[str], has_everyday_rivals: bool
    ) -> Any:
        model, data, id_ = self.model, self.data, part_id(self.data.number, 0)
        dinov2_width = model.dinov2(self.helper).width if self.helper else 0
        widths = {
            "decoder": model.detector.transformer.width + 1,
            "detail": backbone_width(model.detector.backbone.channels[-3:-2]),
            "backbone": backbone_width(model.detector.backbone.channels[-3:-1]),
            "dinov2": 5 * dinov2_width,
        }
        self._add_statistics(id_, len(data.classes), {name: widths[name] for name in descriptors})
        record = HeadRecord(
            id=id_,
            kind=kind,
            statistics=id_,
            outputs=len(data.classes),
            columns=data.columns(),
            images=len(data.positives),
            inputs=inputs,
            min_proposal_score=MIN_PROPOSAL_SCORE,
            dinov2_width=dinov2_width,
            token_stride=self._token_stride() if self.helper else None,
        )
        if self.starter and has_everyday_rivals:  # a copy, since a later release's may differ
            record.everyday, count = f"{id_}_everyday", len(self.starter.about.classes)
            everyday = self._add_statistics(record.everyday, count, {"dinov2": dinov2_width})
            everyday["dinov2"].load_state_dict(self.starter.everyday)
        self.structure.heads.append(record)
        return model.add_head(record, self.helper)

    def _add_statistics(self, id_: str, classes: int, widths: dict[str, int]) -> Any:
        self.structure.statistics.append(StatisticsRecord(id=id_, classes=classes, widths=widths))
        return self.model.add_statistics(self.structure.statistics[-1])

    def _earlier_heads(self, with_same_dinov2: bool) -> list[LearnedHead]:
        own = self.helper and self.helper.sha256
        heads = (each.head for each in self.model.active if isinstance(each.head, LearnedHead))
        return [h for h in heads if not with_same_dinov2 or (h.helper and h.helper.sha256) == own]

    def _token_stride(self) -> int:
        """By default that of the earlier heads, so that DINOv2 still runs once for a picture."""
        earlier = [DEFAULT_TOKEN_STRIDE, *(head.token_stride for head in self._earlier_heads(True))]
        return self.options.token_stride or earlier[-1]

    def _use(self, head: LearnedHead, descriptors: dict[str, float]) -> None:
        """Its rivals are the classes known now that have the same descriptors."""
        classes: dict[str, list[int]] = {}
        for other in self._earlier_heads("dinov2" in descriptors):
            if all(name in other.statistics for name in descriptors):
                classes.setdefault(other.record.statistics, []).extend(other.outputs)
        scatter = [*list(classes)[: _SCATTER_GROUPS - 1], head.id]
        outputs = classes[head.id] = list(head.record.columns.values())
        self.structure.rules[head.id] = Rule(
            classes=classes, scatter=scatter, descriptors=descriptors
        )
        head.use(outputs, self.structure.rules[head.id])


def _novelty(model: AppendOnlyDetector, scene: Any, _: Sample, features: Any) -> float:
    return model.scenes[scene.id](model.describe_pictures(features, scene)).item()
