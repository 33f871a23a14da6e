"""Options of the commands other than `learn` and `benchmark`."""

from hf_iod.options import ApKind, DataOptions, Location, Names, Options, option


class RevisionOptions(Options):
    revision: str | None = option(None, "task-1, task-2, ... (default: the latest)")


class SplitOptions(DataOptions):
    split: Names | None = option(None, "splits to use (default: all that were not trained on)")


class InspectOptions(DataOptions):
    out: Location | None = option(None, "the picture of the labels (default: labels.png)")


class PredictOptions(RevisionOptions):
    threshold: float = option(0.5, "lowest score to show", ge=0, le=1)
    unknown: bool = option(False, "also show objects of no known class")
    out: Location | None = option(None, "folder for pictures and a COCO file of the detections")


class EvaluateOptions(RevisionOptions, SplitOptions):
    ap: ApKind = option("voc", "area under the curve, its 11-point form, or COCO's")
    unknown: bool = option(False, "also score the objects of classes that the model lacks")


class ScoreOptions(SplitOptions):
    ap: ApKind = option("voc", "area under the curve, its 11-point form, or COCO's")
    known: Names | None = option(None, "known classes; all others are scored as unknown")


class AnalyzeOptions(RevisionOptions, SplitOptions):
    out: Location = option(..., "folder for the figures")
    max_images: int = option(500, "analyse at most this many images", ge=1)


class PushOptions(RevisionOptions):
    public: bool = option(False, "make a new repo public")
    base: Names | None = option(None, "Hub ids of copies of the local bases that the model uses")


class DemoOptions(Options):
    port: int | None = option(
        None, "port on 127.0.0.1 (default: the first free from 7860)", ge=1, le=65535
    )
    teach: bool = option(True, "let visitors teach their own copy of the model")
