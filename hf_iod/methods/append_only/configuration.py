"""Options of append-only, and the record of what each of its tasks added."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from hf_iod.options import LearnOptions, Location, option

DEFAULT_SECOND_LOOK = "facebook/dinov2-small"
DEFAULT_TOKEN_STRIDE = 24
FALSE_POSITIVE = -1  # the label of a stored mean that is of no class


class AppendOnlyOptions(LearnOptions):
    unrecorded: ClassVar = ("second_look", "starter", "unlabelled")
    independent_tasks: ClassVar = True

    adapt: Literal["auto", "always", "never"] = option(
        "auto", "when to train an expert (minutes), not a classifier on the base's boxes (seconds)"
    )
    effort: Literal["quick", "normal", "max"] = option(
        "normal",
        "how long an expert trains: quick takes a third of normal's time, and max four times it",
    )
    unlabelled: Location | None = option(
        None, "pictures of the same scene with no labels, which an expert also learns from"
    )
    starter: Location | None = option(
        None, "a folder from benchmarks.make_starter, or 'none' (default: the package's own)"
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
    epochs: float | None = option(
        None, "views that an expert trains on, for each of a task's images", gt=0
    )
    max_steps: int = option(0, "limit on a task's training steps; 0 is no limit", ge=0)
    batch_size: int = option(8, "views in a step, over all processes", ge=1)


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid")


class StatisticsRecord(Record):
    """The class statistics of a group of classes that were first learned together."""

    id: str
    classes: int
    widths: dict[str, int]  # of each descriptor


class GateRecord(Record):
    prototypes: list[int]  # the output that each stored prototype belongs to
    min_similarity: float | None  # of an expert's boxes, to the nearest of its classes


class HeadRecord(Record):
    """A linear classifier on the base's queries, or an expert."""

    id: str
    kind: Literal["linear", "expert"]
    statistics: str  # the id of its statistics, which have a mean for each output
    outputs: int
    columns: dict[str, int]  # the output of each class that this head is used for
    images: int  # trained on, by it and by the heads that it is an update of
    inputs: list[str] = []  # the maps that an expert reads
    min_proposal_score: float = 0  # of the points that get an expert's second stage
    dinov2_width: int  # 0 without DINOv2
    token_stride: int | None = None  # DINOv2's; if none, that of the backbone's middle map
    extra_means: list[int] = []  # the output of each mean that updates stored, or FALSE_POSITIVE
    everyday: str | None = None  # the id of the statistics of its everyday rivals
    gate: GateRecord | None = None  # which heads of format versions 2 and 3 have in their place


class Version1Record(Record):
    id: str
    kind: Literal["version1"]
    columns: dict[str, int]
    branch: int  # 0 is the base
    rank: int | None = None  # set in the head that added the branch
    look_for_unknowns: int | None = None  # DINOv2's width, where its gate serves unknowns alone
    strangers: bool = False


class Rule(Record):
    """The known classes that a head's boxes are checked against, its own among them."""

    classes: dict[str, list[int]]  # outputs, by the id of their statistics
    scatter: list[str] = []  # the statistics that give the covariance, if not all of those
    descriptors: dict[str, float]  # with their weights
    peers: list[str] = []  # heads that a gate settles with, in place of arbitration
    gated: bool = False


class TaskStructure(Record):
    statistics: list[StatisticsRecord] = []
    heads: list[Annotated[HeadRecord | Version1Record, Field(discriminator="kind")]] = []
    rules: dict[str, Rule] = {}  # by head, from this revision on


def part_id(task_number: int, index: int) -> str:
    return f"task{task_number}_{index}"
