"""Options, declared once for Python, the shell and YAML files. Quick to import."""

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hf_iod.errors import OptionError, suggestion

DEFAULT_BASE = "facebook/detr-resnet-50"


def split_commas(value: Any) -> Any:
    """A repeated option is a list, each of whose entries may have commas."""
    entries = [value] if isinstance(value, str) else value
    if not (isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)):
        return value
    return [part.strip() for entry in entries for part in entry.split(",") if part.strip()]


def as_entries(value: Any) -> Any:
    """Unsplit, until the classes are known: a name may have a comma in it."""
    return ([value] if isinstance(value, str) else value) if split_commas(value) else []


def names_in(entries: Sequence[str] | None, known: Collection[str]) -> list[str]:
    """An entry is one name if there is such a class, and else a list with commas."""
    parts = ([entry] if entry in known else split_commas(entry) for entry in entries or ())
    return list(dict.fromkeys(name for names in parts for name in names))


def _path_text(value: Any) -> Any:
    return os.path.expanduser(value) if isinstance(value, str | os.PathLike) else value


Names = Annotated[list[str], BeforeValidator(split_commas), Field(min_length=1)]
ClassNames = Annotated[list[str], BeforeValidator(as_entries), Field(min_length=1)]
Location = Annotated[str, BeforeValidator(_path_text)]
ApKind = Literal["voc", "voc07", "coco"]


def option(default: Any, description: str, repeats: bool = False, **limits: Any) -> Any:
    """If it `repeats`, it may be given several times in the shell, and its values add up."""
    return Field(default, description=description, json_schema_extra={"repeats": repeats}, **limits)


def flag_of(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def name_of(key: str) -> str:
    """An option's Python name, from any of its spellings."""
    return "from_" if key == "from" else key.replace("-", "_")


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, validate_default=True
    )

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Check options. One that is None counts as not given."""
        values = {name_of(key): value for key, value in given.items() if value is not None}
        for name in values.keys() - cls.model_fields.keys():
            hint = suggestion(flag_of(name), map(flag_of, cls.model_fields))
            raise OptionError(f"There is no option {flag_of(name)}.{hint}")
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            if not problem["loc"]:
                raise OptionError(problem["msg"].removeprefix("Value error, ")) from None
            if problem["type"] == "missing":
                raise OptionError(f"{flag_of(str(problem['loc'][0]))} is required.") from None
            choices = str(problem.get("ctx", {}).get("expected", "")).split("'")[1::2]
            hint = suggestion(str(problem["input"]), choices)
            where = f"{flag_of(str(problem['loc'][0]))} {problem['input']!r}"
            raise OptionError(
                f"{where}: {problem['msg'].removeprefix('Value error, ')}.{hint}"
            ) from None


class DataOptions(Options):
    skip_bad: bool = option(False, "go on without the files that have problems")
    box_format: Literal["xywh", "xyxy", "yolo"] | None = option(
        None, "how a `datasets` source writes its boxes (default: xywh)"
    )


class DeviceOptions(Options):
    device: Literal["auto", "cpu", "cuda", "mps"] = option("auto", "where the model runs")
    precision: Literal["auto", "float32", "int8"] = option(
        "auto", "of the frozen networks on a CPU; auto is bf16 if it has that, else int8"
    )


def _pixels(*words: str, most: float = math.inf) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if value in words or (str(value).isdecimal() and 32 <= int(value) <= most):
            return value
        limit = f" to {most}" if most < math.inf else ""
        raise ValueError(f"write {', '.join(words)}, or a side in pixels, from 32{limit}")

    return check


ImageSize = Annotated[Literal["auto"] | int, BeforeValidator(_pixels("auto", most=4096))]


class TileOptions(Options):
    tile: Annotated[Literal["auto", "off"] | int, BeforeValidator(_pixels("auto", "off"))] = option(
        "auto", "a tile's side in pixels, or off; auto tiles for classes that are taught on tiles"
    )


class RunOptions(DeviceOptions):
    """How work is carried out. Apart from rounding, none of these changes what is learned."""

    resume: bool = option(False, "go on from where an interrupted run stopped")
    checkpoint_every: int = option(50, "training steps between checkpoints", ge=1)
    gradient_accumulation_steps: int = option(1, "parts that a process cuts its batch into", ge=1)
    mixed_precision: Literal["auto", "no", "bf16", "fp16"] = option(
        "auto", "precision of training; auto is bf16 on a GPU that has it"
    )
    report_to: Names | None = option(
        None, "Accelerate's trackers, such as tensorboard or wandb", True
    )
    logging_dir: Location = option("runs/logs", "where trackers write")
    cache_gb: float = option(40, "size limit of the feature cache on disk", ge=0)
    cache_dir: Location | None = option(None, "keep the feature cache here, for later runs")


class LearnOptions(DataOptions, RunOptions, TileOptions):
    """What every method takes. A method's subclass adds its own."""

    fixed: ClassVar[tuple[str, ...]] = ()  # shape the model, so task 1 decides them
    unrecorded: ClassVar[tuple[str, ...]] = ()  # may hold a path, so the model does not store them
    independent_tasks: ClassVar[bool] = False  # so classes can be updated, merged, or the base's

    classes: ClassNames | None = option(None, "classes to learn (default: all that are new)", True)
    update: ClassNames | None = option(
        None, "known classes to improve with these images, or 'all'", True
    )
    method: str | None = option(None, "how tasks are learned: the default, or one of those below")
    base: Location = option(DEFAULT_BASE, "the pretrained detector: a Hub id or a folder")
    keep_base_classes: bool = option(False, "also detect the classes that the base was trained on")
    train_split: Names = option(["train"], "splits to learn from", True)
    holdout: float | None = option(
        None,
        "share of the training images to keep for scoring; 0 trains on all (default: 0.2 if the "
        "dataset has no other split, else 0)",
        ge=0,
        lt=1,
    )
    from_: Location | None = option(None, "start the folder from this model or Hub id")
    revision: str | None = option(None, "the revision of --from (default: its latest)")
    image_size: ImageSize | None = option(
        None,
        "longest side in pixels, or auto to choose from the pictures and objects (default: as the "
        "model's last task was given, or auto)",
    )
    seed: int = option(0, "seed of everything random", ge=0, lt=2**32)
    push_to_hub: str | None = option(None, "publish each task to this Hub repo")
    public: bool = option(False, "make a new Hub repo public")
