"""A head's rivals: other classes, whose stored statistics tell which of its boxes are theirs.

A head's rivals are fixed when it is learned, so its scores stay as they are whatever comes later.
Each `weights` is [B, N, 1 or outputs], for the candidates of a head's proposals.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hf_iod.methods.append_only.configuration import FALSE_POSITIVE, HeadRecord, Rule
from hf_iod.methods.append_only.heads.interface import Proposals
from hf_iod.methods.append_only.statistics import (
    ClassStatistics,
    SharedCovariance,
    discriminant_logits,
)

TASK_POWER, CLASS_POWER = 0.5, 0.25  # on the probabilities of a box's own task and own class
DEVIATIONS = 2.0  # under the mean of a class's own margins, down to which no rival beats it
_OTHER_TASK = -2


class KnownRivals:
    """The classes that the model knew, the head's own, and the false positives of its updates."""

    def __init__(self, record: HeadRecord, rule: Rule, groups: Any, extra_means: Any) -> None:
        """`groups` are all of the model's statistics, by id."""
        classes = [(group, o) for group, outputs in rule.classes.items() for o in outputs]
        owners = [
            output if group == record.statistics else _OTHER_TASK for group, output in classes
        ]
        self._owners, self._outputs = owners + record.extra_means, record.outputs
        self._discriminants = {}
        for name, share in rule.descriptors.items():
            covariance = SharedCovariance([groups[g][name] for g in rule.scatter or rule.classes])
            means = [groups[group][name].mean[outputs] for group, outputs in rule.classes.items()]
            means.append(extra_means.get_buffer(name))
            self._discriminants[name] = share * covariance.discriminant(torch.cat(means))

    def weights(self, proposals: Proposals) -> Tensor:
        parts = (
            discriminant_logits(proposals.described(n), d) for n, d in self._discriminants.items()
        )
        logits = torch.stack(list(parts)).sum(0)
        owners = torch.tensor(self._owners, device=logits.device)
        is_false = owners == FALSE_POSITIVE
        probabilities = logits.masked_fill(is_false, -torch.inf).softmax(-1)
        outputs = owners[:, None] == torch.arange(self._outputs, device=logits.device)
        of_class = probabilities @ outputs.to(probabilities)
        weights = of_class.sum(-1, keepdim=True) ** TASK_POWER * of_class**CLASS_POWER
        if FALSE_POSITIVE not in self._owners:
            return weights
        nearest = (
            logits.masked_fill(~own, -torch.inf).amax(-1, True) for own in (owners >= 0, is_false)
        )
        return weights * _unless_beaten(torch.sub(*nearest))


class EverydayRivals:
    """The starter's classes, which stand for the base's own and for the rest of the world.

    One of them may be the head's own class under another name. So a rival that would take a class's
    own examples has a handicap against that class.
    """

    def __init__(self, everyday: ClassStatistics, means: Tensor, handicaps: Tensor) -> None:
        covariance, self._width = SharedCovariance([everyday]), everyday.mean.shape[1]
        self._own = covariance.discriminant(means[:, : self._width])
        self._theirs, self._handicaps = covariance.discriminant(everyday.mean), handicaps

    def weights(self, proposals: Proposals) -> Tensor:
        descriptors = proposals.described("dinov2")[..., : self._width]
        own, nearest = discriminant_logits(descriptors, self._own).max(-1, keepdim=True)
        theirs = discriminant_logits(descriptors, self._theirs)
        handicaps = self._handicaps.to(theirs)[nearest[..., 0]]
        return _unless_beaten(own - (theirs - handicaps).amax(-1, keepdim=True))


def handicaps_for(everyday: ClassStatistics, descriptors: Tensor, images: Tensor) -> Tensor:
    """[everyday classes], against the class of these examples. `images` says where each is from.

    Each is compared with the mean of the other images' examples, which makes it a held-out one.
    """
    covariance, examples = SharedCovariance([everyday]), descriptors[:, : everyday.mean.shape[1]]
    member = one_hot(images.unique(return_inverse=True)[1]).float()
    others = 1 - member @ member.T if member.shape[1] > 1 else member @ member.T
    own = covariance.discriminant(others @ examples / others.sum(1, keepdim=True))
    logits = (own[:, :-1] * examples).sum(1, keepdim=True) + own[:, -1:]
    margins = logits - discriminant_logits(examples, covariance.discriminant(everyday.mean))
    deviation, mean = torch.std_mean(margins, 0, correction=0)
    return (DEVIATIONS * deviation - mean).clamp(min=0)


def _unless_beaten(margin: Tensor) -> Tensor:
    """A box loses score only as far as a rival is nearer to it than its own class is."""
    return (2 * margin.sigmoid()).clamp(max=1)
