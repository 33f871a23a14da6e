"""Options of Dual-Path, which cover the rows of the paper's table 5."""

from typing import ClassVar, Literal

from hf_iod.adapter_options import AdapterOptions
from hf_iod.options import option


class DualPathOptions(AdapterOptions):
    fixed: ClassVar = ("rank", "lora")

    lr: float = option(1e-4, "learning rate of the adapters", gt=0)
    rank: int = option(48, "rank of the adapters", ge=1, le=256)
    lora: bool = option(True, "adapt the scoring path in task 1")
    replay: Literal["both", "first", "second", "none"] = option("both", "stages that get replay")
    replay_weight: float = option(30, "weight of the replay loss, the paper's lambda", ge=0)
