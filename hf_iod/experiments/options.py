"""Options of `benchmark`, beside those of `learn`."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from hf_iod.options import ApKind, Location, Options, option, split_commas


class BenchmarkOptions(Options):
    out: Location = option(..., "folder for the model and the results")
    tasks: str | list[list[str]] | None = option(
        None, "A-B for A classes and then steps of B; all; or names, as in cat,dog;bird"
    )
    protocol: str | None = option(
        None, "voc, coco, coco-cl-detr or tt100k, each with its tasks (voc-10-10); m-owodb, s-owodb"
    )
    unknown: bool = option(False, "score the classes not yet learned as unknown")
    ap: ApKind | None = option(None, "kind of AP (default: the protocol's, or voc)")
    seeds: Annotated[list[int], BeforeValidator(split_commas), Field(min_length=1)] | None = option(
        None, "run once for each seed, and report the means", True
    )
    score_last_only: bool = option(False, "save time by scoring only after the last task")
    published_test_list: bool = option(
        False, "m-owodb: repeat test images, as the papers' list does"
    )
    config: Location | None = option(
        None, "a YAML file of options, which those given here override"
    )
