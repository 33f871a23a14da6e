"""Copying classes from one model into another: their heads and statistics, under new ids."""

from collections.abc import Sequence

from torch import Tensor

from hf_iod.errors import ModelError
from hf_iod.hub.history import History
from hf_iod.hub.manifest import Task
from hf_iod.methods.append_only.configuration import TaskStructure, part_id


def copy_classes(
    source: History, names: Sequence[str], number: int
) -> tuple[Task, dict[str, Tensor]]:
    """The task `number` that gives a model these classes of `source`, and its tensors."""
    tasks, state = source.manifest.tasks, source.manifest.state()
    origins = {name: state.columns[name][-1] for name in names}
    for name in (name for name, c in origins.items() if tasks[c.task - 1].format_version == 1):
        raise ModelError(
            f"'{name}' was saved in format version 1, which has no class statistics to merge. "
            "Merge the other way round, or learn it again."
        )
    helpers = {tasks[column.task - 1].helper for column in origins.values()}
    if len(helpers) > 1:
        raise ModelError("These classes had different --second-look models. Merge them in turn.")
    structures = {
        n: TaskStructure.model_validate(tasks[n - 1].structure)
        for n in state.tasks
        if tasks[n - 1].format_version > 1
    }
    statistics = {record.id: record for each in structures.values() for record in each.statistics}
    merged, prefixes, new_ids = TaskStructure(), {}, dict[str, str]()
    for number_there, head in ((n, head) for n, each in structures.items() for head in each.heads):
        columns = {
            name: head.columns[origin.name]
            for name, origin in origins.items()
            if origin.task == number_there and origin.name in head.columns
        }
        if not columns:
            continue
        if head.statistics not in new_ids:
            new_ids[head.statistics] = id_ = part_id(number, len(merged.statistics))
            merged.statistics.append(statistics[head.statistics].model_copy(update={"id": id_}))
            prefixes["statistics", head.statistics] = id_
        prefixes["heads", head.id] = id_ = part_id(number, len(merged.heads))
        changes = {"id": id_, "columns": columns, "statistics": new_ids[head.statistics]}
        merged.heads.append(head.model_copy(update=changes))
    tensors = {}
    for name, tensor in source.tensors().items():
        kind, old_id, rest = name.split(".", 2)
        if (kind, old_id) in prefixes:
            tensors[f"{kind}.{prefixes[kind, old_id]}.{rest}"] = tensor
    helper = next(iter(helpers), None)
    task = Task(classes=list(names), structure=merged.model_dump(), helper=helper)
    task.image_side, task.tiled = source.manifest.taught_side()
    return task, tensors
