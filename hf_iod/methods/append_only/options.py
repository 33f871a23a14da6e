"""Options of append-only."""

from typing import Literal

from hf_iod.options import LearnOptions, Location, option

DEFAULT_LOOK = "facebook/dinov2-small"


class AppendOnlyOptions(LearnOptions):
    keep_base_classes: bool = option(False, "also detect the classes that the base was trained on")
    adapt: Literal["auto", "always", "never"] = option("auto", "when to train a new branch")
    lr: float = option(5e-4, "learning rate of the adapters", gt=0)
    rank: int = option(48, "rank of the adapters", ge=1, le=256)
    second_look: Location = option(
        DEFAULT_LOOK, "the DINOv2 model that checks doubtful boxes, or 'none'"
    )
