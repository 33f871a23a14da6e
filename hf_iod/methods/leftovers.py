"""The simplest idea of an unknown object: the base sees something, and no known class claims it."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def logit_of(log_p: Tensor) -> Tensor:
    log_p = log_p.float().clamp(max=-1e-7)
    return log_p - torch.log(-torch.expm1(log_p))


def unclaimed(objectness: Tensor, logits: Tensor) -> Tensor:
    """The logit of "an object, and not any of these classes", for each query."""
    return logit_of(logsigmoid(objectness) + logsigmoid(-logits.amax(-1)))
