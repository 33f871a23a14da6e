"""Options of `distill`."""

from typing import Literal, NamedTuple

from hf_iod.options import DataOptions, Location, RunOptions, option


class Size(NamedTuple):
    backbone: str
    views: float  # a factor on their number, which gives the sizes about the same time


SIZES = {
    "small": Size("timm/resnet18.a1_in1k", 0.75),
    "tiny": Size("timm/mobilenetv4_conv_small.e2400_r224_in1k", 1.5),
}


class DistillOptions(DataOptions, RunOptions):
    out: Location = option(..., "a new folder for the student")
    size: Literal["small", "tiny"] = option("small", "tiny is faster, and less accurate")
    effort: Literal["quick", "normal", "max"] = option(
        "normal",
        "how long it trains: quick takes a quarter of normal's time, and max four times it",
    )
    revision: str | None = option(None, "the teacher's revision (default: the latest)")
    backbone: Location | None = option(
        None, "a convolutional timm model, as a Hub id or a folder (default: by --size)"
    )
    max_steps: int = option(0, "limit on the training steps; 0 is no limit", ge=0)
    batch_size: int = option(8, "views in a step, over all processes", ge=1)
    seed: int = option(0, "seed of everything random", ge=0, lt=2**32)
