"""Reading config.json, whatever its format version. No other code knows of the older ones.

A task's migration depends on the tasks up to it alone, so a revision is the same whichever later
one it is read from. No tensor changes.
"""

import json
from typing import Any

from hf_iod.errors import ModelError, first_line
from hf_iod.hub.manifest import (
    BASE,
    BASE_HEAD,
    CONFIG,
    FORMAT_VERSION,
    MODEL_TYPE_PREFIX,
    Column,
    Manifest,
    Task,
    require_own_labels,
)

Json = dict[str, Any]


def manifest_of(content: bytes, source: object) -> Manifest:
    try:
        config = json.loads(content)
        if not str(config.get("model_type")).startswith(MODEL_TYPE_PREFIX):
            raise ModelError(f"'{source}' is not an hf-iod model.")
        if (version := config["format_version"]) > FORMAT_VERSION:
            raise ModelError(
                f"'{source}' has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade hf-iod."
            )
        manifest = migrate(config)
        require_own_labels(config["id2label"], manifest, source)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelError(f"'{source}' has a damaged {CONFIG} ({first_line(error)})") from None
    return manifest


def migrate(config: Json) -> Manifest:
    """Formats 1 to 3 inferred how a class is run from the whole history. This writes it down.

    Format 4 lacks only fields whose defaults say that it has none of what they record.
    """
    if config["format_version"] >= 4:
        return Manifest.model_validate(config)
    size, tasks = config["input_format"]["longest_side"], list[Json]()
    for old in config["tasks"]:
        task = old | {"framings": dict.fromkeys(old["classes"], _framing(old, size))}
        task["has_image_digests"] = old.get("format_version", config["format_version"]) > 1
        if old["classes"]:  # later tasks were bound to this size, and still default to it
            task["options"] = old.get("options", {}) | {"image_size": size}
        if config["method"] == "append-only":
            task["structure"] = _structure(task, len(tasks))
        tasks.append(task)
    base_framing = _framing(tasks[0], size) | {"tile": None, "picture_side": size}
    manifest = Manifest.model_validate(config | {"tasks": tasks, "base_framing": base_framing})
    if manifest.method == "append-only":
        for number, (task, revision) in enumerate(
            zip(manifest.tasks, manifest.revisions, strict=True)
        ):
            _keep_tiles(task, manifest.model_copy(update={"tasks": manifest.tasks[:number]}))
            task.structure["rules"] = _rules(manifest.until(revision))
    return manifest


def _framing(task: Json, size: int) -> Json:
    side = task.get("image_side")  # which came with reduced precision, in release 0.3.0
    return {
        "image_size": size,
        "tile": side if task.get("tiled") else None,
        "picture_side": side or size,
        "precision": "auto" if side else "float32",
    }


def _keep_tiles(task: Task, before: Manifest) -> None:
    """An update did not record the tiles of the class that it updated."""
    columns = before.state().columns
    for name in task.framings.keys() & columns.keys():
        tile = task.framings[name].tile or before.framing_of(columns[name][-1]).tile
        task.framings[name] = task.framings[name].model_copy(update={"tile": tile})


def _structure(task: Json, index: int) -> Json:
    old = task.get("structure", {})
    if not task["has_image_digests"]:
        columns = {name: output for output, name in enumerate(task["classes"])}
        return {"heads": [old | {"kind": "version1", "id": str(index), "columns": columns}]}
    return old | {"heads": [_head(head) for head in old.get("heads", [])]}


def _head(old: Json) -> Json:
    head = dict(old)
    gate = {"prototypes": head.pop("prototypes", [])}
    gate["min_similarity"] = head.pop("min_similarity", None)
    inputs = ["fine", "middle", "coarse"] + ["tokens"] * bool(head["dinov2_width"])
    return head | {"gate": gate, "inputs": inputs if head["kind"] == "expert" else []}


def _rules(manifest: Manifest) -> Json:
    """How each head in use is weighed against the others, at the manifest's last revision."""
    state, used = manifest.state(), []
    columns = {column for sources in state.columns.values() for column in sources}
    for number in state.tasks:
        task = manifest.tasks[number - 1]
        for head in task.structure["heads"]:
            if outputs := [o for n, o in head["columns"].items() if Column(number, n) in columns]:
                used.append((head, outputs, task.helper and task.helper.sha256))
    older = [head["id"] for head, _, _ in used if head["kind"] == "version1"]
    older += [BASE_HEAD] * any(column.task == BASE for column in columns)
    used = [each for each in used if each[0]["kind"] != "version1"]
    classes: dict[str, set[int]] = {}
    for head, outputs, _ in used:
        classes.setdefault(head["statistics"], set()).update(outputs)
    helpers = {helper for _, _, helper in used}
    if all(head["kind"] == "linear" for head, _, _ in used):
        descriptors = {"decoder": 1, "backbone": 0.5}
    elif len(helpers) == 1 and all(helpers):
        descriptors = {"dinov2": 1, "backbone": 0.5}
    else:
        descriptors = {"backbone": 1}
    shared = {
        "classes": {group: sorted(outputs) for group, outputs in sorted(classes.items())},
        "descriptors": descriptors,
        "peers": older + [head["id"] for head, _, _ in used],
    }

    def is_gated(head: Json) -> bool:
        few_classes = head["kind"] == "linear" and len(state.columns) < 5
        return bool(head["gate"]["prototypes"] and (older or few_classes))

    return {head["id"]: shared | {"gated": is_gated(head)} for head, _, _ in used}
