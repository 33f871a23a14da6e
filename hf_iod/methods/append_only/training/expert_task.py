"""An expert's part of a task: its schedule, its pictures, its calibration and self-training."""

import copy
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from hf_iod.console import say
from hf_iod.data.records import Sample
from hf_iod.data.splits import subsample
from hf_iod.detections import Detections
from hf_iod.methods.append_only.configuration import AppendOnlyOptions
from hf_iod.methods.append_only.heads.expert import ExpertHead
from hf_iod.methods.append_only.training.calibration import MIN_IMAGES, Calibration
from hf_iod.methods.append_only.training.expert import ExpertTraining, Schedule, standardize_inputs
from hf_iod.methods.append_only.training.held_back import (
    calibration_of,
    detect_with,
    report_scores,
)
from hf_iod.methods.append_only.training.mirroring import classes_to_mirror
from hf_iod.methods.append_only.training.self_training import labelled_by, quality_of, sure_part
from hf_iod.methods.append_only.training.views import VIEW_SIDE, Views, repeated
from hf_iod.training.loop import min_batch_size
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer


class Effort(NamedTuple):
    views: int  # that a task trains on, with their repeats, for the root of its images
    reuse: int
    summary_images: int  # for each class


EFFORTS = {"quick": Effort(100, 8, 8), "normal": Effort(400, 5, 40), "max": Effort(1400, 4, 200)}
FINE_TUNING_RATE, UPDATE_RATE = 0.75, 0.5  # for an expert that does not start from nothing
CALIBRATE_AT = 0.85  # of the schedule; after it, the held-back images are trained on too
USUAL_CALIBRATION = Calibration(1.25, 0.6)  # for a task with too few images to hold any back
_MAX_UNLABELLED = 2000


@dataclass
class ExpertTask:
    head: ExpertHead
    data: TaskData
    outputs: Mapping[str, int]
    trainer: Trainer
    options: AppendOnlyOptions

    def __post_init__(self) -> None:
        self.samples = self.data.with_few_negatives()

    def schedule(self, images: int | None = None, rate: float = FINE_TUNING_RATE) -> Schedule:
        options, effort = self.options, EFFORTS[self.options.effort]
        images = images or len(self.data.positives)
        # With thousands of images, the root alone would leave most of them unseen.
        views = effort.views * max(images**0.5, images / 50)
        views = options.epochs * images if options.epochs else views
        batch_size = max(options.batch_size, min_batch_size(self.trainer.run))
        steps = math.ceil(views / batch_size)
        return Schedule(min(steps, options.max_steps or steps), batch_size, effort.reuse, rate)

    def say_time(self) -> None:
        """From the time of one view's features, of which a step on it takes about a tenth."""
        store, schedules = self.trainer.store, [self.schedule()]
        for _ in range(3):  # the first pass may convert the networks
            began = time.perf_counter()
            self.head.inputs(store.features_of(torch.zeros(3, VIEW_SIDE, VIEW_SIDE)))[-1].cpu()
        seconds = (time.perf_counter() - began) / self.trainer.run.world_size
        schedules += [self.schedule(len(self.data.unlabelled))] if self.data.unlabelled else []
        views = sum(s.steps * s.batch_size * (1 / s.reuse + 0.1) for s in schedules)
        whole = min(len(self.samples), 300) + min(len(self.data.unlabelled), _MAX_UNLABELLED)
        views += whole * (store.input_format.longest_side / VIEW_SIDE) ** 2
        minutes, effort = math.ceil(views * seconds / 60), self.options.effort
        say(f"This should take about {minutes} min at --effort {effort}.")

    def learn(self, start: Mapping[str, Tensor] | None, held_back: Sequence[Sample]) -> None:
        """`held_back` are those of the task's pictures that it is calibrated on."""
        head, views = self.head, self._views(self.samples)
        if start:
            head.expert.start_from(start)
        else:
            standardize_inputs(head.expert, head.inputs, self.trainer.store, views)
        training = self._training("expert", self.schedule(rate=FINE_TUNING_RATE if start else 1))
        held = {sample.image for sample in held_back}
        rest = [sample for sample in self.samples if sample.image not in held]
        count = len(self.data.with_samples(list(held_back)).positives)
        calibration, calibrates = USUAL_CALIBRATION, count >= MIN_IMAGES
        if calibrates or (count and self.data.unlabelled):
            training.until(CALIBRATE_AT, self._views(rest))
            found = detect_with(head, self.trainer.store, held_back)
            if self.data.unlabelled and (student := self._self_train(rest, held_back, found)):
                training, views, found = student
            if calibrates:
                calibration = calibration_of(found, held_back, self.data.classes)
            report_scores(self.trainer, [calibration.of(each) for each in found], held_back, head)
        elif self.data.unlabelled:
            self.trainer.note("--unlabelled is not used: too few labelled images to check it on.")
        training.until(1, views)
        head.expert.calibration.copy_(torch.tensor(calibration))

    def update(self, name: str, new_share: float) -> None:
        """`new_share` is the new images' share of all that the head has seen."""
        self.say_time()
        before = [parameter.clone() for parameter in self.head.expert.parameters()]
        self._training(name, self.schedule(rate=UPDATE_RATE)).until(1, self._views(self.samples))
        # Interpolating with the old weights (WiSE-FT) keeps what only the old images taught.
        for parameter, old in zip(self.head.expert.parameters(), before, strict=True):
            parameter.lerp_(old, 1 - new_share**0.5)

    def _self_train(
        self, labelled: list[Sample], held_back: Sequence[Sample], found: list[Detections]
    ) -> tuple[ExpertTraining, Views, list[Detections]] | None:
        """Train on its own detections too. If that does harm, the expert is put back."""
        head, store, note = self.head, self.trainer.store, self.trainer.note
        pictures = subsample(self.data.unlabelled, _MAX_UNLABELLED)
        detections = detect_with(head, store, pictures, "labelling pictures")
        guessed = labelled_by([USUAL_CALIBRATION.of(each) for each in detections], pictures)
        if not (guessed := [sample for sample in guessed if sure_part(sample).boxes]):
            note("--unlabelled is not used: the expert finds nothing in those pictures.")
            return None

        def views_with(samples: list[Sample]) -> Views:
            return self._views(samples * math.ceil(len(guessed) / len(samples) / 3) + guessed)

        teacher = copy.deepcopy(head.expert.state_dict())
        training = self._training("self-training", self.schedule(len(guessed) + len(labelled)))
        training.until(CALIBRATE_AT, views_with(labelled))
        again = detect_with(head, store, held_back)
        before, after = (quality_of(each, held_back, self.data.classes) for each in (found, again))
        verdict = "so it is kept" if after >= before else "so its result is dropped"
        note(
            f"Self-training on {len(guessed)} unlabelled pictures took COCO AP on {len(held_back)} "
            f"held-back training images from {before:.1f} to {after:.1f}, {verdict}."
        )
        if after >= before:
            return training, views_with(self.samples), again
        head.expert.load_state_dict(teacher)
        return None

    def _training(self, name: str, schedule: Schedule) -> ExpertTraining:
        return ExpertTraining(self.trainer, name, self.head.expert, self.head.inputs, schedule)

    @cached_property
    def _mirrored(self) -> list[str]:
        mirrored = classes_to_mirror(self.trainer.store, self.data)
        if rest := [name for name in self.data.classes if name not in mirrored]:
            self.trainer.note(f"Not mirrored, since left and right may matter: {', '.join(rest)}.")
        return mirrored

    def _views(self, samples: list[Sample]) -> Views:
        form, seed = self.trainer.store.input_format, self.trainer.seed + len(samples)
        return Views(
            repeated(samples, self.outputs, seed),
            self.outputs,
            lambda sample: form.size_wh(*sample.size_wh),
            form.as_displayed,
            self._mirrored,
            seed,
        )
