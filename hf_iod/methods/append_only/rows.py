"""A task's rows: solved under several priors, chosen and calibrated on held-out training images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from hf_iod.methods.append_only.examples import NONE, Examples
from hf_iod.methods.append_only.gaussians import LowRankGaussians
from hf_iod.methods.append_only.solver import solve

MIN_TUNING_OBJECTS = 5
MAX_REMEMBERED = 3_000  # samples of all earlier classes together
DUPLICATE_WEIGHT = 0.2  # post-processing removes most second boxes, so they are mild mistakes
_PROBLEMS_AT_ONCE = 192


class Prior(NamedTuple):
    """Deviations of the coefficients, on features of unit deviation."""

    decoder: float
    pooled: float


PRIORS = [Prior(*pair) for pair in product((0.15, 0.5), (0.008, 0.025, 0.08, 0.3))]
DEFAULT_PRIOR = Prior(0.5, 0.08)


@dataclass(frozen=True)
class Choice:
    prior: Prior
    slope: float = 1.0
    shift: float = 0.0
    duplicate_weight: float = DUPLICATE_WEIGHT
    ap: float | None = None  # on the held-out training images, where there are enough of them


@dataclass
class Table:
    """A task's examples, then samples of the earlier classes. `features` are centred."""

    features: Tensor
    mean: Tensor
    label: Tensor
    near: Tensor
    weight: Tensor
    held_out: Tensor
    class_count: int
    decoder_width: int

    def positives(self, label: int) -> tuple[Tensor, float]:
        mine = self.label == label
        return self.features[mine] + self.mean, self.weight[mine].sum().item()

    def targets(self, duplicate_weight: float) -> tuple[Tensor, Tensor]:
        """What each class's row should say of each example, and how much that matters: [C, N]."""
        classes = torch.arange(self.class_count, device=self.label.device)[:, None]
        wanted = self.label == classes
        duplicate = (self.near == classes) & ~wanted
        return wanted.float(), self.weight * torch.where(duplicate, duplicate_weight, 1)


def build_table(
    examples: Examples,
    features: Tensor,
    tuning_images: Tensor,
    earlier: Sequence[tuple[LowRankGaussians, bool]],
    shape: tuple[int, int],
    generator: torch.Generator,
    device: torch.device,
) -> Table:
    """`earlier` marks the tasks that are on this branch. `shape` is (classes, decoder width)."""
    parts = [(features, examples.weight, tuning_images[examples.image])]
    pairs = min(max(MAX_REMEMBERED // max(2 * sum(len(g.count) for g, _ in earlier), 1), 5), 100)
    donors = features[examples.label != NONE, : shape[1]]
    for gaussians, same_branch in earlier:
        samples = gaussians.sample(pairs, generator).cpu().half()
        if not same_branch and len(donors):
            # This branch's decoder never saw those classes. Assume that it takes them for the
            # task's own objects, so that only the pooled features may tell them apart.
            drawn = torch.randint(len(donors), samples.shape[:-1], generator=generator)
            samples[..., : shape[1]] = donors[drawn]
        weights = (gaussians.count.cpu() / (2 * pairs))[:, None, None].expand(samples.shape[:-1])
        held_out = (torch.arange(pairs) % 5 == 0)[:, None].expand(samples.shape[:-1])
        parts.append((samples.flatten(0, 2), weights.flatten(), held_out.flatten()))
    joined, weight, held_out = (torch.cat(each).to(device) for each in zip(*parts, strict=True))
    joined = joined.float()
    mean = joined.mean(0)
    none = torch.full((len(joined) - len(features),), NONE)
    label, near = (torch.cat([each, none]).to(device) for each in (examples.label, examples.near))
    return Table(joined.sub_(mean), mean, label, near, weight, held_out, *shape)


def choose(table: Table, tuning_objects: Counter[int]) -> Choice:
    """The prior with the lowest calibrated log loss on the held-out examples."""
    wanted, weights = (each[:, table.held_out] for each in table.targets(0))
    solvable = set(table.label[~table.held_out].tolist())
    scored = [label for label in sorted(tuning_objects) if label in solvable]
    if wanted[scored].sum() < MIN_TUNING_OBJECTS:
        enough = tuning_objects.total() >= MIN_TUNING_OBJECTS
        # With nothing to calibrate on, second boxes must not be allowed to drag scores down.
        return Choice(DEFAULT_PRIOR, duplicate_weight=0, ap=0.0 if enough else None)
    wanted, weights, held_out = wanted[scored], weights[scored], table.features[table.held_out]
    results = []
    for prior, (rows, bias) in zip(PRIORS, _solve(table, PRIORS, ~table.held_out), strict=True):
        logits = rows[scored] @ held_out.T + bias[scored, None]
        loss, slope, shift = _calibrate(logits, wanted, weights)
        counts = [tuning_objects[label] for label in scored]
        ap = sum(map(_average_precision, logits, wanted, weights, counts)) / len(tuning_objects)
        results.append((loss, Choice(prior, slope, shift, ap=100 * ap)))
    return min(results, key=lambda result: result[0])[1]


def solve_rows(table: Table, choice: Choice) -> tuple[Tensor, Tensor]:
    """Calibrated rows from all the examples, for features that are not centred."""
    [(rows, bias)] = _solve(
        table, [choice.prior], torch.ones_like(table.held_out), choice.duplicate_weight
    )
    return choice.slope * rows, choice.slope * (bias - rows @ table.mean) + choice.shift


def _solve(
    table: Table, priors: Sequence[Prior], used: Tensor, duplicate_weight: float = DUPLICATE_WEIGHT
) -> list[tuple[Tensor, Tensor]]:
    wanted, weights = table.targets(duplicate_weight)
    blocks = table.features.tensor_split([table.decoder_width], 1)
    deviations = [
        block.norm(dim=0).square().mean().div(len(block)).sqrt() + 1e-8 for block in blocks
    ]
    widths = torch.tensor([block.shape[1] for block in blocks], device=wanted.device)
    spreads = (wanted.new_tensor(priors) / torch.stack(deviations)).repeat_interleave(widths, 1)
    problems = torch.arange(len(priors) * table.class_count)
    solved = []
    for chunk in problems.split(_PROBLEMS_AT_ONCE):
        label, prior = chunk % table.class_count, chunk // table.class_count
        solved.append(solve(table.features, wanted[label], weights[label] * used, spreads[prior]))
    rows, bias = (torch.cat(each).split(table.class_count) for each in zip(*solved, strict=True))
    return list(zip(rows, bias, strict=True))


def _calibrate(logits: Tensor, wanted: Tensor, weights: Tensor) -> tuple[float, float, float]:
    """Platt scaling, held near the identity where examples are few. Returns loss, slope, shift."""
    inputs = torch.stack([logits.flatten(), torch.ones_like(logits.flatten())], 1).double()
    wanted, weights = wanted.flatten().double(), weights.flatten().double()
    identity, stiffness = inputs.new_tensor([1, 0]), inputs.new_tensor([10, 1])

    def loss_at(point: Tensor) -> Tensor:
        fit = binary_cross_entropy_with_logits(inputs @ point, wanted, weights, reduction="sum")
        return fit + (stiffness * (point - identity) ** 2).sum() / 2

    point = identity
    for _ in range(10):
        p = (inputs @ point).sigmoid()
        gradient = inputs.T @ (weights * (p - wanted)) + stiffness * (point - identity)
        hessian = (inputs.T * weights * p * (1 - p)) @ inputs + stiffness.diag()
        step = torch.linalg.solve(hessian, gradient)
        point = min((point - length * step for length in (1, 0.25, 0.05, 0)), key=loss_at)
    return loss_at(point).item(), max(point[0].item(), 0.1), point[1].item()


def _average_precision(logits: Tensor, wanted: Tensor, weights: Tensor, objects: int) -> float:
    order = logits.argsort(descending=True)
    hits, weights = (wanted * weights)[order], weights[order]
    precision = hits.cumsum(0) / weights.cumsum(0).clamp(min=1e-9)
    return min((hits @ precision).item() / objects, 1.0)
