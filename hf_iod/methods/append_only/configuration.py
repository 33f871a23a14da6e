"""Options of append-only, and the record of what each of its tasks added."""

from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from hf_iod.options import LearnOptions, Location, option

DEFAULT_SECOND_LOOK = "facebook/dinov2-small"
DEFAULT_TOKEN_STRIDE = 24
FALSE_POSITIVE = -1  # the label of a stored mean that is of no class


class AppendOnlyOptions(LearnOptions):
    unrecorded: ClassVar = ("second_look",)
    independent_tasks: ClassVar = True

    adapt: Literal["auto", "always", "never"] = option(
        "auto", "when to train an expert (minutes), not a classifier on the base's boxes (seconds)"
    )
    second_look: Location = option(
        DEFAULT_SECOND_LOOK, "the DINOv2 model whose features join the base's, or 'none'"
    )
    token_stride: int | None = option(
        None,
        "pixels for each DINOv2 token; 16 is finer and slower (default: that of the model's "
        f"earlier tasks, or {DEFAULT_TOKEN_STRIDE})",
        ge=8,
        le=64,
    )
    epochs: float | None = option(None, "passes over a task's images", gt=0)
    max_steps: int = option(0, "limit on a task's training steps; 0 is no limit", ge=0)
    batch_size: int = option(8, "images in a step, over all processes", ge=1)


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid")


class StatisticsRecord(Record):
    """The class statistics of a group of classes that were first learned together."""

    id: str
    classes: int
    widths: dict[str, int]  # of each descriptor


class HeadRecord(Record):
    """A linear classifier on the base's queries, or an expert."""

    id: str
    kind: Literal["linear", "expert"]
    statistics: str  # the id of its statistics, which have a mean for each output
    outputs: int
    columns: dict[str, int]  # the output of each class that this head is used for
    images: int  # trained on, by it and by the heads that it is an update of
    dinov2_width: int  # 0 without a second look
    token_stride: int | None = None  # DINOv2's; if none, that of the backbone's middle map
    min_similarity: float | None = None  # of an expert's boxes, to the nearest of its classes
    prototypes: list[int] = []  # the output that each stored prototype belongs to
    extra_means: list[int] = []  # likewise for the means that updates stored, or FALSE_POSITIVE


class TaskStructure(Record):
    statistics: list[StatisticsRecord] = []
    heads: list[HeadRecord] = []


def part_id(task_number: int, index: int) -> str:
    return f"task{task_number}_{index}"
