"""Conversions between logits and probabilities."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

ABSENT = -1e4  # the logit of a class on a query that cannot have it


def logit_of(log_p: Tensor) -> Tensor:
    log_p = log_p.float().clamp(min=ABSENT, max=-1e-7)
    return log_p - torch.log(-torch.expm1(log_p))


def unknown_logit(objectness: Tensor, logits: Tensor) -> Tensor:
    """The logit of "an object, and not any of these classes", for each query."""
    return logit_of(logsigmoid(objectness) + logsigmoid(-logits.amax(-1)))
