"""Copying classes from one model into another: their heads and statistics, under new ids."""

from collections.abc import Sequence

from torch import Tensor

from hf_iod.errors import ModelError
from hf_iod.hub.history import History
from hf_iod.hub.manifest import BASE_HEAD, Column, Task
from hf_iod.methods.append_only.configuration import HeadRecord, TaskStructure, part_id


def copy_classes(
    source: History, names: Sequence[str], number: int
) -> tuple[Task, dict[str, Tensor]]:
    """The task `number` that gives a model these classes of `source`, and its tensors."""
    manifest, state = source.manifest, source.manifest.state()
    wanted = {state.columns[name][-1]: name for name in names}
    structures = {
        n: TaskStructure.model_validate(manifest.tasks[n - 1].structure) for n in state.tasks
    }
    heads = []
    for there, head in ((n, head) for n, each in structures.items() for head in each.heads):
        pairs = ((Column(there, name), output) for name, output in head.columns.items())
        if columns := {wanted[column]: output for column, output in pairs if column in wanted}:
            if not isinstance(head, HeadRecord):
                raise ModelError(
                    f"'{min(columns)}' was saved in format version 1, which has no class "
                    "statistics to merge. Merge the other way round, or learn it again."
                )
            heads.append(head.model_copy(update={"columns": columns}))
    helpers = {manifest.tasks[column.task - 1].helper for column in wanted}
    if len(helpers) > 1:
        raise ModelError("These classes had different --second-look models. Merge them in turn.")
    rules = {id_: rule for each in structures.values() for id_, rule in each.rules.items()}
    needed = {group for head in heads for group in (*rules[head.id].classes, head.everyday)}
    groups = [g for each in structures.values() for g in each.statistics if g.id in needed]
    group_ids = {group.id: part_id(number, index) for index, group in enumerate(groups)}
    head_ids = {head.id: part_id(number, index) for index, head in enumerate(heads)}
    merged = TaskStructure(
        statistics=[g.model_copy(update={"id": group_ids[g.id]}) for g in groups]
    )
    for head in heads:
        rule, peer_ids = rules[head.id], head_ids | {BASE_HEAD: BASE_HEAD}
        rule.classes = {group_ids[group]: outputs for group, outputs in rule.classes.items()}
        rule.scatter = [group_ids[group] for group in rule.scatter]
        rule.peers = [peer_ids[peer] for peer in rule.peers if peer in peer_ids]
        head.id, head.statistics = head_ids[head.id], group_ids[head.statistics]
        head.everyday = head.everyday and group_ids[head.everyday]
        merged.heads.append(head)
        merged.rules[head.id] = rule
    complete = [name for name in names if all(state.scenes[name])]
    scenes = {record.id: record for name in complete for record in state.scenes[name] if record}
    scene_ids = {id_: part_id(number, index) for index, id_ in enumerate(scenes)}
    tensors, new_ids = {}, {"statistics": group_ids, "heads": head_ids, "scenes": scene_ids}
    for name, tensor in source.tensors().items():
        kind, old_id, rest = name.split(".", 2)
        if new_id := new_ids.get(kind, {}).get(old_id):
            tensors[f"{kind}.{new_id}.{rest}"] = tensor
    task = Task(
        classes=list(names), structure=merged.model_dump(), helper=next(iter(helpers), None)
    )
    task.framings = {name: manifest.framing_of(column) for column, name in wanted.items()}
    task.former_names = {old: new for old, new in state.former_names.items() if new in names}
    task.thresholds = {name: value for name, value in state.thresholds.items() if name in names}
    for id_, record in scenes.items():
        own = [name for name in complete if id_ in (r and r.id for r in state.scenes[name])]
        task.scenes.append(record.model_copy(update={"id": scene_ids[id_], "classes": own}))
    return task, tensors
