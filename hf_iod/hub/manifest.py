"""The content of config.json: the base, and what each revision did."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from hf_iod.detectors.input_format import InputFormat
from hf_iod.detectors.pinning import Pin
from hf_iod.errors import ModelError, first_line, suggestion

FORMAT_VERSION = 3
CONFIG = "config.json"
MODEL_TYPE_PREFIX = "hf_iod_"
BASE = 0  # in place of a task's number, for the base's own classes


class Task(BaseModel):
    """One revision. The fields that change the model take effect in the order given here."""

    reverts_to: int | None = None  # builds on that revision instead of the one before
    dropped: list[str] = []
    renamed: dict[str, str] = {}
    base_classes: list[str] = []  # those that this revision switches on
    classes: list[str] = []  # one output column each; for a known name, it replaces the old one
    structure: dict[str, Any] = {}  # the method's own typed record, as JSON
    helper: Pin | None = None  # a further pretrained model that the task depends on
    format_version: int = FORMAT_VERSION  # of `structure` and of the task's tensors
    sha256: str = ""
    image_side: int | None = None  # the usual longest side of its training pictures, or tiles
    tiled: bool = False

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

    def after(self, number: int, task: Task) -> "State":
        columns = {
            task.renamed.get(name, name): sources
            for name, sources in self.columns.items()
            if name not in task.dropped
        }
        for name in task.base_classes:
            columns[name] = [Column(BASE, name), *columns.get(name, [])]
        for name in task.classes:
            of_base = [column for column in columns.get(name, []) if column.task == BASE]
            columns[name] = [*of_base, Column(number, name)]
        return State([*self.tasks, number], columns)


class Manifest(BaseModel):
    method: str
    base: Pin
    input_format: InputFormat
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

    def taught_side(self) -> tuple[int, bool]:
        """The side of the smallest pictures that a class was taught on, and if those were tiles."""
        numbers = {columns[-1].task for columns in self.state().columns.values()} - {BASE}
        tasks = [task for n in numbers if (task := self.tasks[n - 1]).image_side]
        sides = [(task.image_side or 0, task.tiled) for task in tasks]
        on_tiles = [side for side in sides if side[1]]
        return min(on_tiles or sides, default=(self.input_format.longest_side, False))

    def precision(self, asked: str) -> str:
        """Tasks with no `image_side` were saved when prediction was in float32, and keep to it."""
        is_earlier = any(task.classes and not task.image_side for task in self.tasks)
        return "float32" if asked == "auto" and is_earlier else asked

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

    def _identity(self) -> list[Any]:
        fields = {"reverts_to", "dropped", "renamed", "base_classes", "classes", "structure"}
        tasks = [task.model_dump(include=fields | {"sha256"}) for task in self.tasks]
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

    @classmethod
    def from_config(cls, content: bytes, source: object) -> Self:
        try:
            config = json.loads(content)
            if not str(config.get("model_type")).startswith(MODEL_TYPE_PREFIX):
                raise ModelError(f"'{source}' is not an hf-iod model.")
            if (version := config["format_version"]) > FORMAT_VERSION:
                raise ModelError(
                    f"'{source}' has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade hf-iod."
                )
            tasks = [{"format_version": version} | task for task in config["tasks"]]
            manifest = cls.model_validate(config | {"tasks": tasks})
            require_own_labels(config["id2label"], manifest, source)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError(f"'{source}' has a damaged {CONFIG} ({first_line(error)})") from None
        return manifest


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
