"""The content of config.json: the base, and what each revision did."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from hf_iod.detections import DEFAULT_THRESHOLD, UNKNOWN
from hf_iod.detectors.input_format import InputFormat
from hf_iod.detectors.pinning import Pin
from hf_iod.errors import ModelError, suggestion

T = TypeVar("T")
FORMAT_VERSION = 5
CONFIG = "config.json"
MODEL_TYPE_PREFIX = "hf_iod_"
STUDENT = "student"  # in place of a method, for a model that `distill` made
BASE = 0  # in place of a task's number, for the base's own classes
BASE_HEAD = "base"  # and in place of a head's id


class Framing(BaseModel):
    """How pictures are shown to a class's head. It is decided when the class is learned."""

    model_config = ConfigDict(frozen=True)

    image_size: int  # the longest side that a picture, or a tile, is scaled to
    tile: int | None = None  # the side of the tiles that it was taught on
    picture_side: int  # the longest of the pictures that it was taught on
    precision: Literal["auto", "float32"] = "auto"  # what `--precision auto` means for it

    def tile_for(self, size_wh: tuple[int, int]) -> int | None:
        """None for a picture that is near enough to a tile as it is."""
        return self.tile if max(size_wh) > 1.25 * (self.tile or 0) else None


class SceneRecord(BaseModel):
    """Of the statistics of the pictures that some classes were learned from."""

    id: str = ""
    classes: list[str]  # by their names in that task
    framing: Framing
    token_stride: int | None = None  # if the descriptor is DINOv2's, and not the backbone's
    helper: Pin | None = Field(default=None, exclude=True)  # the task's
    width: int = 0


class AdapterRecord(BaseModel):
    """A LoRA set that a task trained, and so holds in PEFT's files."""

    name: str = Field(pattern=r"^\w+$")
    prefixes: tuple[str, str]  # of its layers' paths, in our model and in the stock base
    config: dict[str, Any]  # PEFT's
    sha256: str = ""


class Task(BaseModel):
    """One revision. The fields that change the model take effect in the order given here."""

    reverts_to: int | None = None  # builds on that revision instead of the one before
    dropped: list[str] = []
    renamed: dict[str, str] = {}
    base_classes: list[str] = []  # those that this revision switches on
    classes: list[str] = []  # one output column each; for a known name, it replaces the old one
    framings: dict[str, Framing] = {}  # for each of `classes`
    scenes: list[SceneRecord] = []
    thresholds: dict[str, float] = {}  # by class; one lasts until its class is trained again
    former_names: dict[str, str] = {}  # that they had in a model that they were merged from
    structure: dict[str, Any] = {}  # the method's own typed record, as JSON
    helper: Pin | None = None  # a further pretrained model that the task depends on
    sha256: str = ""
    adapters: list[AdapterRecord] = []
    has_image_digests: bool = True  # in its file

    options: dict[str, Any] = {}
    dataset: str = ""  # a fingerprint of the images and labels that it was scored on
    training_data: str = ""  # and of those that it trained on
    train_splits: list[str] = []
    train_images: int = 0
    trained_parameters: int = 0
    notes: list[str] = []
    held_out: str = ""
    metrics: dict[str, Any] | None = None


class Column(NamedTuple):
    """Where a class's scores come from: a task's number or BASE, and the class's name there."""

    task: int
    name: str


@dataclass
class State:
    """A model at one revision."""

    tasks: list[int] = field(default_factory=list)  # the numbers of those that are not reverted
    # A class has two columns where the user and the base both know it under one name.
    columns: dict[str, list[Column]] = field(default_factory=dict)
    former_names: dict[str, str] = field(default_factory=dict)  # with their classes' present ones
    dropped: set[str] = field(default_factory=set)  # with their former names
    thresholds: dict[str, float] = field(default_factory=dict)
    # A class has one for each task that trained it, or None where that recorded none.
    scenes: dict[str, list[SceneRecord | None]] = field(default_factory=dict)

    def after(self, number: int, task: Task) -> "State":
        columns, scenes = _edited(self.columns, task), _edited(self.scenes, task)
        thresholds = _edited(self.thresholds, task)
        for name in task.base_classes:
            columns[name] = [Column(BASE, name), *columns.get(name, [])]
        for name in task.classes:
            of_base = [column for column in columns.get(name, []) if column.task == BASE]
            columns[name] = [*of_base, Column(number, name)]
            own: list[SceneRecord | None] = [
                s.model_copy(update={"helper": task.helper})
                for s in task.scenes
                if name in s.classes
            ]
            scenes[name] = [*scenes.get(name, []), *(own or [None])]
            thresholds.pop(name, None)
        former = self.former_names
        dropped = {*self.dropped, *task.dropped, *(n for n in former if former[n] in task.dropped)}
        renamed = {old: task.renamed.get(new, new) for old, new in former.items()}
        renamed = {old: new for old, new in renamed.items() if old not in dropped}
        renamed = task.former_names | renamed | task.renamed
        renamed = {old: new for old, new in renamed.items() if old not in columns}
        dropped, thresholds = dropped - {*columns, *renamed}, thresholds | task.thresholds
        return State([*self.tasks, number], columns, renamed, dropped, thresholds, scenes)

    def thresholds_for(self, asked: float | None) -> dict[str, float]:
        """For each class and for unknown objects: the one asked for, or else its own."""
        stored, usual = (self.thresholds, DEFAULT_THRESHOLD) if asked is None else ({}, asked)
        return {name: stored.get(name, usual) for name in [*self.columns, UNKNOWN]}


def _edited(by_class: dict[str, T], task: Task) -> dict[str, T]:
    return {task.renamed.get(n, n): v for n, v in by_class.items() if n not in task.dropped}


class Manifest(BaseModel):
    method: str
    base: Pin
    input_format: InputFormat  # at the size of the first task
    base_framing: Framing  # of the base's own classes
    settings: dict[str, Any] = {}
    base_classes: list[str] = []  # those that the model had before its first task
    tasks: list[Task] = []

    def state(self) -> State:
        states = [State([], {name: [Column(BASE, name)] for name in self.base_classes})]
        for number, task in enumerate(self.tasks, 1):
            states.append(states[task.reverts_to or -1].after(number, task))
        return states[-1]

    @property
    def classes(self) -> list[str]:
        return list(self.state().columns)

    @property
    def learned_classes(self) -> list[str]:
        return [name for name, columns in self.state().columns.items() if columns[-1].task != BASE]

    @property
    def kept_base_classes(self) -> list[str]:
        return [name for name, columns in self.state().columns.items() if columns[0].task == BASE]

    @property
    def revisions(self) -> list[str]:
        return [f"task-{number}" for number in range(1, len(self.tasks) + 1)]

    def framing_of(self, column: Column) -> Framing:
        is_base = column.task == BASE
        return self.base_framing if is_base else self.tasks[column.task - 1].framings[column.name]

    @property
    def framings(self) -> list[Framing]:
        """Those that some class has."""
        columns = (column for sources in self.state().columns.values() for column in sources)
        return list(dict.fromkeys(map(self.framing_of, columns)))

    @property
    def other_image_sizes(self) -> list[int]:
        """Those that a class has at any revision, beside that of `input_format`."""
        framings = [framing for task in self.tasks for framing in task.framings.values()]
        if self.base_classes or any(task.base_classes for task in self.tasks):
            framings.append(self.base_framing)
        return sorted({each.image_size for each in framings} - {self.input_format.longest_side})

    def format_at(self, image_size: int) -> InputFormat:
        return replace(self.input_format, longest_side=image_size)

    def until(self, revision: str | None, source: object = "the model") -> Self:
        """The manifest as it was at a revision."""
        if revision in (None, "main"):
            return self
        if revision not in self.revisions:
            raise no_such_revision(source, str(revision), self.revisions)
        return self.model_copy(update={"tasks": self.tasks[: self.revisions.index(revision) + 1]})

    def starts_with(self, earlier: "Manifest") -> bool:
        """Whether `earlier` is a revision of this model, or the same one."""
        theirs = earlier._identity()
        return self._identity()[: len(theirs)] == theirs

    def without_tasks(self) -> Self:
        return self.model_copy(update={"tasks": []})

    def fingerprint(self) -> str:
        """Recognises this revision, wherever it is kept."""
        return hashlib.sha256(repr(self._identity()).encode()).hexdigest()[:16]

    def _identity(self) -> list[Any]:
        fields = {"reverts_to", "dropped", "renamed", "base_classes", "classes", "structure"}
        tasks = [
            task.model_dump(include=fields | {"thresholds", "adapters", "sha256"})
            for task in self.tasks
        ]
        shared = [self.method, self.base.sha256, self.input_format, self.settings]
        return [*shared, self.base_classes, *tasks]

    def to_config(self) -> dict[str, Any]:
        """The content of config.json, with what transformers looks for."""
        classes = self.classes
        return {
            "model_type": model_type_of(self.method),
            "format_version": FORMAT_VERSION,
            **self.model_dump(mode="json"),
            "id2label": {str(index): name for index, name in enumerate(classes)},
            "label2id": {name: index for index, name in enumerate(classes)},
        }


def require_own_labels(id2label: dict[Any, str], manifest: Manifest, source: object) -> None:
    """`id2label` only mirrors the manifest, so a change to it would be lost without a word."""
    if {int(key): name for key, name in id2label.items()} != dict(enumerate(manifest.classes)):
        raise ModelError(
            f"The id2label of '{source}' was changed, and no longer lists the model's classes. "
            "Undo that, and rename a class with: hf-iod edit MODEL --rename old=new"
        )


def model_type_of(method: str) -> str:
    return MODEL_TYPE_PREFIX + method.replace("-", "_")


def no_such_revision(source: object, revision: str, revisions: list[str]) -> ModelError:
    known = ", ".join(revisions) or "none"
    hint = "" if revision.startswith("task-") else suggestion(revision, revisions)
    return ModelError(f"'{source}' has no revision '{revision}'. Its revisions: {known}.{hint}")
