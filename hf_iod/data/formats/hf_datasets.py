"""The `datasets` library: a Hub id, a saved folder or an object in, and a DatasetDict out."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
from huggingface_hub import constants, dataset_info

from hf_iod.console import say
from hf_iod.data.parsing import blaming, declared_size, flag, number
from hf_iod.data.records import Box, Corpus, Reading, Record, Sample
from hf_iod.data.tree import Tree, split_named
from hf_iod.errors import DatasetError, first_line

_CLASS_FIELDS = ("category", "categories", "label", "labels", "category_id")
# Names are plain text in the rows, so their order travels in the dataset's description.
_CLASS_ORDER = "Classes, in order:"


@dataclass(frozen=True, eq=False)
class EmbeddedImage:
    """Fetches one row's image when it is needed, so that the dataset stays on disk."""

    column: Any
    index: int
    name: str

    def __call__(self) -> bytes:
        return self.column[self.index]["image"]["bytes"]

    def __str__(self) -> str:
        return self.name


def load(source: str | Path) -> Any:
    path = Path(source).expanduser()
    if not path.exists():
        return _load_from_hub(str(source))
    try:
        if path.is_file() and path.suffix == ".parquet":
            return datasets.Dataset.from_parquet(str(path))
        folder = path.parent if path.is_file() else path
        if any((folder / name).exists() for name in ("dataset_dict.json", "state.json")):
            return datasets.load_from_disk(str(folder))
        if any(folder.rglob("metadata.jsonl")):
            return _load_imagefolder(folder)
        return datasets.load_dataset(str(folder))
    except Exception as error:  # the library raises a dozen unrelated kinds
        raise DatasetError(
            f"'{source}' could not be loaded by the `datasets` library ({first_line(error)})"
        ) from error


def _load_from_hub(source: str) -> Any:
    """`source` is [namespace/]name[:config]."""
    name, *config = source.split(":")
    try:
        if "/" not in name:  # alone, the library takes `json` or `csv` for a local reader's name
            name = dataset_info(name, timeout=constants.HF_HUB_ETAG_TIMEOUT).id
            say(f"There is no folder '{source}', so the Hub dataset {name} is read.")
        return datasets.load_dataset(name, *config)
    except Exception as error:  # the library raises a dozen unrelated kinds
        if str(error).startswith("Config name is missing"):
            configs = datasets.get_dataset_config_names(name)
            raise DatasetError(
                f"The Hub dataset {name} has several configs: {', '.join(configs)}. "
                f"Name one, as in {name}:{configs[0]}"
            ) from None
        raise DatasetError(
            f"{source}: no such folder or file, and it could not be loaded as a Hub dataset "
            f"({first_line(error)})"
        ) from error


def _load_imagefolder(folder: Path) -> Any:
    """Split by folders alone: the library would also take "on the train.jpg" for a split."""
    table = datasets.load_dataset(str(folder), data_files="**", split="train")
    tree = Tree(folder.absolute(), depth=0)
    rows: dict[str, list[int]] = defaultdict(list)
    for index, image in enumerate(
        table.cast_column("image", datasets.Image(decode=False))["image"]
    ):
        rows[tree.split_of(Path(image["path"])) or "train"].append(index)
    if len(rows) == 1 and tree.split_of(tree.root / "any"):  # one split's own folder was given
        return table
    return {split: table.select(indices) for split, indices in rows.items()}


def read(data: Any, box_format: str | None) -> Reading:
    tables = {"train": data} if isinstance(data, datasets.Dataset) else data
    if not isinstance(tables, dict) or not all(
        isinstance(table, datasets.Dataset) for table in tables.values()
    ):
        raise DatasetError("DATA must be a path, a Hub id, a Dataset or a DatasetDict")
    reading = Reading("datasets")
    for name, table in tables.items():
        if split := split_named(name, loose=True) or ("train" if len(tables) == 1 else None):
            _read_split(table.with_format(None), str(name), split, box_format or "xywh", reading)
        else:
            reading.notes[f"images of the split '{name}', left out"] += len(table)
    return reading


def _read_split(table: Any, name: str, split: str, box_format: str, reading: Reading) -> None:
    fields = table.features.get("objects")
    fields = getattr(fields, "feature", fields)
    class_field = next((f for f in _CLASS_FIELDS if isinstance(fields, dict) and f in fields), None)
    if "image" not in table.features or class_field is None or "bbox" not in fields:
        raise DatasetError(
            f"The split '{name}' needs the columns 'image' and 'objects', and 'objects' needs "
            f"'bbox' and 'category'. It has: {', '.join(table.column_names)}"
        )
    names = getattr(getattr(fields[class_field], "feature", fields[class_field]), "names", None)
    heading, *described = table.info.description.split("\n")
    reading.declared_classes += names or (described if heading == _CLASS_ORDER else [])
    table = table.cast_column("image", datasets.Image(decode=False))
    images = table.select_columns(["image"])
    for index, row in enumerate(table):
        record = reading.add(f"{name}[{index}]", split)
        with blaming(record):
            image = row["image"]
            embedded = EmbeddedImage(images, index, Path(image["path"] or record.source).name)
            record.image = embedded if image["bytes"] else Path(image["path"])
            record.declared_size = declared_size(row.get("width"), row.get("height"))
            _read_objects(row["objects"] or [], class_field, names, box_format, record)


def _read_objects(
    objects: Any, class_field: str, names: list[str] | None, box_format: str, record: Record
) -> None:
    if isinstance(objects, dict):
        count = len(objects["bbox"] or [])
        if len(objects[class_field] or []) != count:
            raise DatasetError(f"'bbox' and '{class_field}' differ in length")
        lists = {k: v for k, v in objects.items() if isinstance(v, list) and len(v) == count}
        objects = [{key: values[i] for key, values in lists.items()} for i in range(count)]
    record.in_fractions = box_format == "yolo"
    for index, item in enumerate(objects):
        label = item[class_field]
        if label is None or (names and not 0 <= label < len(names)):
            raise DatasetError(f"the class {label} is not among the declared names")
        x, y, w, h = map(number, item["bbox"])
        if box_format == "xyxy":
            w, h = w - x, h - y
        elif box_format == "yolo":
            x, y = x - w / 2, y - h / 2
        marks = flag(item.get("difficult")), flag(item.get("iscrowd"))
        name = names[label] if names else str(label)
        record.boxes.append(Box(name, x, y, w, h, *marks, item.get("area"), f"object {index}"))


def to_dataset_dict(corpus: Corpus) -> datasets.DatasetDict:
    value, listed = datasets.Value, datasets.List
    objects = {
        "category": listed(value("string")),
        "bbox": listed(listed(value("float64"))),
        "area": listed(value("float64")),
        "difficult": listed(value("bool")),
        "iscrowd": listed(value("bool")),
    }
    sizes = {"width": value("int32"), "height": value("int32")}
    features = datasets.Features({"image": datasets.Image(), **sizes, "objects": objects})
    info = datasets.DatasetInfo("\n".join([_CLASS_ORDER, *corpus.classes]), features=features)
    return datasets.DatasetDict(
        {
            name: datasets.Dataset.from_list(list(map(_row, samples)), features, info.copy())
            for name, samples in corpus.splits.items()
        }
    )


def _row(sample: Sample) -> dict[str, Any]:
    content = None if isinstance(sample.image, Path) else sample.image()
    return {
        "image": {"path": str(sample.image), "bytes": content},
        "width": sample.size_wh[0],
        "height": sample.size_wh[1],
        "objects": {
            "category": [box.name for box in sample.boxes],
            "bbox": [[box.x, box.y, box.w, box.h] for box in sample.boxes],
            "area": [box.area or box.w * box.h for box in sample.boxes],
            "difficult": [box.difficult for box in sample.boxes],
            "iscrowd": [box.crowd for box in sample.boxes],
        },
    }
