"""Weighting each head's scores by the probability, under the class statistics, that it is right."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from hf_iod.methods.append_only.configuration import FALSE_POSITIVE
from hf_iod.methods.append_only.expert import FIRST_BLOCK
from hf_iod.methods.append_only.heads import Head
from hf_iod.methods.append_only.statistics import SharedCovariance, discriminant_logits

TASK_POWER, CLASS_POWER = 0.5, 0.25  # on the probabilities of a box's own task and own class
BACKBONE_SHARE = 0.5  # of its logits, beside a more semantic descriptor
_OTHER_TASK = -2


class Arbiter:
    """`heads` come with their outputs in use; `statistics` are by id, and then by descriptor."""

    def __init__(self, heads: Sequence[tuple[Head, list[int]]], statistics: Any) -> None:
        self.descriptors = _descriptors([head for head, _ in heads])
        # An update keeps its classes' statistics, so it changes no other class's weights.
        used = {(head.record.statistics, output) for head, outputs in heads for output in outputs}
        self._classes = sorted(used)
        groups = sorted({group for group, _ in used})
        self.dinov2 = heads[0][0].grid if "dinov2" in self.descriptors else None
        self.means: dict[str, Tensor] = {}
        self._shared: dict[str, Tensor] = {}
        self._own: dict[tuple[str, str], Tensor] = {}
        for name in self.descriptors:
            parts = {group: statistics[group][name] for group in groups}
            covariance = SharedCovariance(list(parts.values()))
            means = torch.stack([parts[g].mean[output] for g, output in self._classes])
            self.means[name] = means.cpu().float()
            self._shared[name] = covariance.discriminant(means)
            for head, _ in heads:
                extra = head.extra_means.get_buffer(name)
                self._own[head.record.id, name] = covariance.discriminant(extra)

    def weights(self, head: Head, describe: Callable[[str], Tensor]) -> Tensor:
        """[B, Q, outputs], for boxes of which `describe` gives any descriptor, [B, Q, width]."""
        record, parts = head.record, []
        for name, share in self.descriptors.items():
            descriptors, own = describe(name), self._own[record.id, name]
            queries = descriptors.shape[1]
            if not torch.compiler.is_exporting():  # so that few are rounded as a full block is
                descriptors = pad(descriptors, (0, 0, 0, max(FIRST_BLOCK - queries, 0)))
            each = (discriminant_logits(descriptors, d) for d in (self._shared[name], own))
            parts.append(share * torch.cat(list(each), -1))
        logits = torch.stack(parts).sum(0)
        labels = [o if group == record.statistics else _OTHER_TASK for group, o in self._classes]
        owners = torch.tensor(labels + record.extra_means, device=logits.device)
        is_false = owners == FALSE_POSITIVE
        probabilities = logits.masked_fill(is_false, -torch.inf).softmax(-1)
        outputs = owners[:, None] == torch.arange(record.outputs, device=logits.device)
        of_class = probabilities @ outputs.to(probabilities)
        weights = of_class.sum(-1, keepdim=True) ** TASK_POWER * of_class**CLASS_POWER
        if FALSE_POSITIVE not in record.extra_means:
            return weights[:, :queries]
        # A box loses score only as far as it is nearer to a false positive than to any class.
        margin = logits[..., owners >= 0].amax(-1, True) - logits[..., is_false].amax(-1, True)
        return (weights * (2 * margin.sigmoid()).clamp(max=1))[:, :queries]


def _descriptors(heads: Sequence[Head]) -> dict[str, float]:
    """Those that every head has and that prediction computes in any case, with their weights."""
    if not any(head.expert for head in heads):
        return {"decoder": 1, "backbone": BACKBONE_SHARE}
    if heads[0].helper and len({head.helper and head.helper.sha256 for head in heads}) == 1:
        return {"dinov2": 1, "backbone": BACKBONE_SHARE}
    return {"backbone": 1}
