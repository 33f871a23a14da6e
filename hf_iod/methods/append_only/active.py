"""The heads in use, and how their outputs are laid out as the model's classes."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from hf_iod.hub.manifest import BASE, Column, Manifest
from hf_iod.methods.append_only import version1
from hf_iod.methods.append_only.configuration import TaskStructure
from hf_iod.methods.append_only.heads import Head, Proposals
from hf_iod.modeling.logits import ABSENT


@dataclass(frozen=True)
class ActiveHead:
    """Which of a head's outputs are which of the model's classes. With no head, the base's own."""

    head: Head | version1.TaskHead | None
    task: int
    outputs: list[int]
    classes: list[int]


def active_heads(
    manifest: Manifest,
    heads: Mapping[str, Head],
    old: version1.Version1Tasks,
    base_labels: dict[str, int],
) -> list[ActiveHead]:
    """In the order of the tasks, so that new queries come after earlier ones."""
    tasks, state = manifest.tasks, manifest.state()
    index = {c: i for i, columns in enumerate(state.columns.values()) for c in columns}

    def entry(
        head: Head | version1.TaskHead | None, task: int, outputs: dict[str, int]
    ) -> ActiveHead:
        live = {o: index[c] for name, o in outputs.items() if (c := Column(task, name)) in index}
        return ActiveHead(head, task, list(live), list(live.values()))

    active = [
        entry(head, head.number, {name: i for i, name in enumerate(head.classes)})
        for head in old.heads
    ]
    for number in (n for n in state.tasks if tasks[n - 1].format_version > 1):
        records = TaskStructure.model_validate(tasks[number - 1].structure).heads
        active += [entry(heads[r.id], number, r.columns) for r in records if r.id in heads]
    switched_on = [n for n in state.tasks if tasks[n - 1].base_classes]
    since = BASE if manifest.base_classes else min(switched_on, default=BASE)
    active.insert(sum(each.task < since for each in active), entry(None, BASE, base_labels))
    return [each for each in active if each.outputs]


def class_tables(
    active: list[ActiveHead],
    proposals: list[Proposals],
    weights: list[Tensor],
    sources: list[Proposals],
    classes: int,
) -> tuple[Tensor, Tensor]:
    """The logits and the score weights of all classes, on the queries of all `sources`."""
    logits = {s.source: weights[0].new_full((*s.boxes.shape[:2], classes), ABSENT) for s in sources}
    table = {source: torch.zeros_like(block) for source, block in logits.items()}
    for entry, each, own in zip(active, proposals, weights, strict=True):
        block, block_weights = logits[each.source], table[each.source]
        new, new_weights = each.logits[..., entry.outputs].float(), own[..., entry.outputs]
        old, old_weights = block[..., entry.classes], block_weights[..., entry.classes]
        # A class that is the base's and also the user's may have two scores on one query.
        best = old.maximum(new)
        scaled = (
            w * (logsigmoid(x) - logsigmoid(best)).exp()
            for x, w in ((old, old_weights), (new, new_weights))
        )
        block[..., entry.classes] = best
        block_weights[..., entry.classes] = torch.maximum(*scaled)
    return torch.cat(list(logits.values()), 1), torch.cat(list(table.values()), 1)
