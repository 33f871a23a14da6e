"""Training an expert on windows of cached features."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_iod.boxes import cxcywh_to_xyxy
from hf_iod.data.records import Sample
from hf_iod.data.splits import subsample
from hf_iod.methods.append_only.calibration import Calibration, centred_on_best_f1, platt_scaling
from hf_iod.methods.append_only.configuration import AppendOnlyOptions
from hf_iod.methods.append_only.expert import Expert
from hf_iod.methods.append_only.expert_losses import Objects, expert_losses
from hf_iod.methods.append_only.windows import class_frequencies, draw_window, repeated
from hf_iod.metrics.voc import match
from hf_iod.modeling.features import Features
from hf_iod.modeling.postprocess import MAX_DETECTIONS, one_label_each
from hf_iod.training.batches import Sampler
from hf_iod.training.feature_store import Digests, FeatureStore
from hf_iod.training.loop import Objective, Stage, Step, min_batch_size
from hf_iod.training.losses import Losses, sum_losses
from hf_iod.training.optimizers import Muon, Optimization, linear
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

MUON_LR, ADAM_LR = 0.02, 5e-3
WINDOWS_PER_ROOT_IMAGE = 250  # a task trains on this many windows times the root of its images
MIN_EPOCHS = 8
WARM_START_SHARE = 2 / 3  # of the schedule, for an expert that starts from an earlier one
MAX_ZOOM = 1.4
SECOND_SCALE = 0.8  # of the image size; half of the windows come from features at that size
MAX_IMAGES_FOR_TWO_SCALES = 600  # more images are varied enough, and would not fit the cache
AUGMENT_UNTIL = 0.85  # of the schedule
CALIBRATE_AT = 0.8  # of the schedule; after it, the held-out images are trained on too
USUAL_CALIBRATION = Calibration(1.25, 0.6)  # for a task with too few images to hold any out
_MIN_HELD_OUT_IMAGES = 10

Inputs = Callable[[Features], list[Tensor]]


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int  # images
    windows_per_image: int
    rate: float = 1.0  # a factor on the learning rates

    @staticmethod
    def of(images: int, options: AppendOnlyOptions, least_batch: int, share: float) -> "Schedule":
        """`share` shortens the default, for an expert that does not start from nothing."""
        windows = max(share * WINDOWS_PER_ROOT_IMAGE * images**0.5, MIN_EPOCHS * images)
        windows = options.epochs * images if options.epochs else windows
        # Large datasets get larger steps, and more windows for each read of an image's features.
        per_image = min(1 + images // 1000, 8)
        batch_size = max(options.batch_size, least_batch)
        steps = math.ceil(windows / (batch_size * per_image))
        return Schedule(min(steps, options.max_steps or steps), batch_size, per_image)


class ExpertObjective(Objective):
    """An item of a batch is an image and a number, which with the step's seed picks its windows."""

    def __init__(
        self,
        expert: Expert,
        inputs: Inputs,
        stores: Sequence[FeatureStore],
        data: TaskData,
        outputs: Mapping[str, int],
        schedule: Schedule,
    ) -> None:
        """The first of `stores` is at the model's image size."""
        super().__init__()
        self.expert, self.inputs, self.stores, self.outputs = expert, inputs, stores, outputs
        self.schedule, self.frequency, self._digests = schedule, class_frequencies(data), Digests()

    def forward(self, part: Sequence[tuple[int, Sample]], step: Step) -> Losses:
        by_shape, device = defaultdict(list), self.stores[0].run.device
        augments = step.index < AUGMENT_UNTIL * self.schedule.steps
        for position, sample in part:
            random = np.random.default_rng([step.seed, position])
            store = self.stores[-1 if random.random() < 0.5 and augments else 0]
            features, cell = store.features(sample, self._digests), self.expert.strides[-1]
            for _ in range(self.schedule.windows_per_image):
                window = draw_window(
                    sample, features.size_wh, cell, self.outputs, self.frequency, random
                )
                maps = self.inputs(features.cropped(window.xyxy))
                generator = torch.Generator().manual_seed(int(random.integers(2**62)))
                by_shape[tuple(m.shape for m in maps)].append((maps, window.objects, generator))
        losses = []
        for group in by_shape.values():
            maps = list(map(_batched, zip(*(each[0] for each in group), strict=True)))
            size_hw = maps[1].shape[2:]
            zoom_hw = _zoomed(size_hw, step.seed) if augments else None
            pyramid = self.expert.first_stage(maps, zoom_hw)
            scale = torch.tensor(zoom_hw or size_hw).div(torch.tensor(size_hw)).flip(0).repeat(2)
            for image, (_, objects, generator) in enumerate(group):
                boxes, ignored = (
                    each.mul(scale).to(device) for each in (objects.boxes, objects.ignored)
                )
                moved = Objects(boxes, objects.labels.to(device), ignored)
                losses.append(expert_losses(self.expert, pyramid, image, moved, generator))
        return sum_losses(losses, 5 * len(step.batch) * self.schedule.windows_per_image)


def _zoomed(size_hw: Sequence[int], seed: int) -> tuple[int, int] | None:
    """Resampled maps are blurred, so many steps go without."""
    random = np.random.default_rng(seed)
    if random.random() < 0.4:
        return None
    factors = MAX_ZOOM ** (random.uniform(-1, 1) + random.uniform(-0.3, 0.3, 2))
    height, width = (max(round(n * f), 1) for n, f in zip(size_hw, factors, strict=True))
    return height, width


def _batched(maps: Sequence[Tensor]) -> Tensor:
    """Joined channels-last, as they are cached and as the lateral layers read them."""
    return torch.cat([each.permute(0, 2, 3, 1) for each in maps]).permute(0, 3, 1, 2)


def extract_features(
    store: FeatureStore,
    inputs: Inputs,
    samples: Sequence[Sample],
    title: str = "extracting features",
) -> None:
    """Fill the cache, with the work shared between the processes."""
    for _, features in store.stream(samples, title):
        inputs(features)
    store.run.wait_for_everyone()


def standardize_inputs(
    expert: Expert, inputs: Inputs, store: FeatureStore, samples: Sequence[Sample]
) -> None:
    """Give the lateral layers each channel's mean and deviation, from a few images."""

    def read(_: Sample, features: Features) -> list[Tensor]:
        return [level[0].flatten(1).T[::7].cpu().clone() for level in inputs(features)]

    levels = zip(*store.map(read, subsample(samples, 24), "measuring features"), strict=True)
    lateral: Any
    for lateral, parts in zip(expert.laterals, levels, strict=True):
        deviation, mean = torch.std_mean(torch.cat(parts), 0, correction=0)
        # The floor keeps rarely active channels from being blown up; wide inputs are damped.
        floored = deviation + 0.3 * deviation.mean() + 1e-6
        lateral.mean.copy_(mean)
        lateral.deviation.copy_(floored * (len(mean) / 384) ** 0.25)


def train_expert(
    trainer: Trainer,
    name: str,
    expert: Expert,
    inputs: Inputs,
    data: TaskData,
    outputs: Mapping[str, int],
    held_out: Sequence[Sample],
    schedule: Schedule,
) -> Calibration:
    """`held_out` are those of the task's images that the returned calibration is fitted on."""
    stores, epochs = [trainer.store], schedule.steps * schedule.batch_size / len(data.positives)
    if len(data.samples) <= MAX_IMAGES_FOR_TWO_SCALES and epochs >= MIN_EPOCHS:
        form, cell = trainer.store.input_format, expert.strides[-1]
        form = replace(form, longest_side=cell * round(SECOND_SCALE * form.longest_side / cell))
        stores.append(replace(trainer.store, input_format=form))
        extract_features(stores[1], inputs, data.samples, "extracting features at a second scale")
    objective = ExpertObjective(expert, inputs, stores, data, outputs, schedule)
    optimization, pause = _optimization(expert, schedule.rate), int(CALIBRATE_AT * schedule.steps)

    def fit(samples: list[Sample], start: int, stop: int) -> None:
        items = repeated(data.with_samples(samples), np.random.default_rng(trainer.seed))
        batches = Sampler([0] * len(items), schedule.batch_size, trainer.seed + start).over(items)
        stage = Stage(name, lambda i: list(enumerate(batches(i))), optimization, schedule.steps)
        trainer.fit(objective, replace(stage, start=start, stop=stop))

    if pause == 0 or len(data.with_samples(list(held_out)).positives) < _MIN_HELD_OUT_IMAGES:
        fit(data.samples, 0, schedule.steps)
        return USUAL_CALIBRATION
    images = {sample.image for sample in held_out}
    fit([sample for sample in data.samples if sample.image not in images], 0, pause)
    calibration = _calibration(expert, inputs, trainer.store, held_out, outputs)
    fit(data.samples, pause, schedule.steps)
    return calibration


def schedule_for(
    data: TaskData, options: AppendOnlyOptions, trainer: Trainer, share: float
) -> Schedule:
    return Schedule.of(len(data.positives), options, min_batch_size(trainer.run), share)


def _optimization(expert: Expert, rate: float) -> Optimization:
    """As Muon's authors advise, it gets the hidden matrices, and Adam the rest."""
    matrices, others = list[Any](), list[Any]()
    for name, parameter in expert.named_parameters():
        is_hidden = parameter.ndim > 1 and not name.startswith("predictors")
        (matrices if is_hidden else others).append(parameter)
    muon = Muon(matrices, rate * MUON_LR, weight_decay=0.05, momentum=0.9)
    adam = torch.optim.Adam(others, rate * ADAM_LR, (0.9, 0.99), fused=True)
    return Optimization([muon, adam], linear)


def _calibration(
    expert: Expert,
    inputs: Inputs,
    store: FeatureStore,
    samples: Sequence[Sample],
    outputs: Mapping[str, int],
) -> Calibration:
    def read(sample: Sample, features: Features) -> Tensor:
        """A row for each detection: its logit, and whether it is a true or a false positive."""
        logits, boxes, _ = (each[0].cpu() for each in expert(inputs(features), features.size_wh))
        no_base = torch.zeros(logits.shape[1], dtype=torch.bool)
        found = one_label_each(logits.sigmoid(), cxcywh_to_xyxy(boxes), no_base).best(
            MAX_DETECTIONS
        )
        rows = []
        for name, output in outputs.items():
            own = found.labels == output
            pixels = (found.boxes_xyxy[own] * torch.tensor(sample.size_wh * 2)).numpy()
            verdicts = map(torch.from_numpy, match(pixels, list(sample.only({name}).boxes)))
            rows.append(torch.stack([found.scores[own].logit(1e-6), *verdicts], 1))
        return torch.cat(rows)

    logits, hits, misses = torch.cat(store.map(read, samples, "calibrating")).T
    objects = sum(not (b.crowd or b.difficult) for s in samples for b in s.only(outputs).boxes)
    calibration, _ = platt_scaling(logits, hits, hits + misses)
    return centred_on_best_f1(calibration, logits, hits, hits + misses, objects)
