"""Options of the fine-tuning baseline."""

from typing import ClassVar

from hf_iod.adapter_options import AdapterOptions
from hf_iod.options import option


class FinetuneOptions(AdapterOptions):
    fixed: ClassVar = ("rank",)

    lr: float = option(1e-4, "learning rate of the adapters", gt=0)
    rank: int = option(48, "rank of the adapters", ge=1, le=256)
