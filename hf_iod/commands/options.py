"""Options of the commands other than `learn` and `benchmark`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from hf_iod.inference.options import LoadOptions, RevisionOptions, ThresholdOptions
from hf_iod.options import (
    ApKind,
    ClassNames,
    DataOptions,
    DeviceOptions,
    Location,
    Names,
    Options,
    TileOptions,
    option,
)


class SplitOptions(DataOptions):
    split: Names | None = option(None, "splits to use (default: all)", True)


class InspectOptions(DataOptions):
    out: Location | None = option(None, "the picture of the labels (default: labels.png)")


class LabelsOptions(Options):
    out: Location | None = option(None, "folder for pictures, videos and a COCO file")
    labels: Literal["coco", "yolo", "voc"] | None = option(
        None, "make --out a dataset in this format: plain images, and the model's boxes"
    )

    @model_validator(mode="after")
    def _labels_need_a_folder(self) -> Self:
        if self.labels and not self.out:
            raise ValueError("--labels needs --out, the folder for the dataset.")
        return self


class PredictOptions(LabelsOptions, LoadOptions):
    csv: Location | None = option(None, "a table with each image's or frame's counts by class")
    jsonl: bool = option(False, "print each result as a line of JSON, as it comes")
    every: int = option(1, "take one of so many frames of a video or a stream", ge=1)
    track: bool = option(False, "give each object an id that it keeps from frame to frame")
    watch: bool = option(False, "go on reading a folder's new pictures as they arrive")


class SelectOptions(RevisionOptions, DeviceOptions, ThresholdOptions, LabelsOptions):
    count: int = option(..., "how many pictures to pick", ge=1)
    out: Location | None = option(None, "a new folder for copies of them, and the contact sheet")
    skip_bad: bool = option(False, "go on without the files that have problems")


class ExportOptions(RevisionOptions):
    format: Literal["onnx", "peft"] = option("onnx", "one file for ONNX Runtime, or LoRA adapters")
    threshold: float | None = option(
        None,
        "lowest score that the ONNX file returns (default: a calibrated model's own, or 0)",
        ge=0,
        le=1,
    )
    precision: Literal["float32", "float16", "int8"] = option(
        "float32", "of the ONNX file's weights"
    )
    input_size: Annotated[str, Field(pattern=r"^[1-9]\d{1,3}x[1-9]\d{1,3}$")] | None = option(
        None, "WIDTHxHEIGHT, for a file of fixed shapes and plain operators, as OpenCV needs"
    )
    tile: Literal["auto", "off"] = option("auto", "off exports a tiled model to see pictures whole")

    @property
    def size_wh(self) -> tuple[int, int] | None:
        width, _, height = (self.input_size or "").partition("x")
        return (int(width), int(height)) if self.input_size else None


class EvaluateOptions(RevisionOptions, SplitOptions, DeviceOptions, ThresholdOptions):
    ap: ApKind = option("voc", "area under the curve, its 11-point form, or COCO's")
    unknown: bool = option(False, "also score the objects of classes that the model lacks")
    out: Location | None = option(None, "folder for report.html, which shows where the model errs")


class CompareOptions(SplitOptions, DeviceOptions, ThresholdOptions):
    revisions: Names | None = option(None, "the older and the newer (default: the last two)", True)
    max_drop: float = option(2, "points of AP50 that a class may lose, for exit status 0", ge=0)
    out: Location | None = option(None, "folder for comparison.html, with objects gained and lost")


class CalibrateOptions(SplitOptions, DeviceOptions, TileOptions):
    min_precision: float | None = option(None, "the precision to reach, from 0 to 1", gt=0, le=1)
    min_recall: float | None = option(None, "the recall to reach, from 0 to 1", gt=0, le=1)

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if self.min_precision and self.min_recall:
            raise ValueError("Give --min-precision or --min-recall, not both.")
        return self

    @property
    def target(self) -> str:
        if self.min_precision:
            return f"a precision of {self.min_precision:g}"
        return f"a recall of {self.min_recall:g}" if self.min_recall else "the best F1"


class ScoreOptions(SplitOptions):
    ap: ApKind = option("voc", "area under the curve, its 11-point form, or COCO's")
    known: ClassNames | None = option(None, "known classes; all others are scored as unknown", True)


class AnalyzeOptions(RevisionOptions, SplitOptions, DeviceOptions):
    out: Location = option(..., "folder for the figures")
    max_images: int = option(500, "analyse at most this many images", ge=1)


class EditOptions(Options):
    rename: dict[str, str] | ClassNames | None = option(
        None, "classes to rename, as in old=new,old2=new2", True
    )
    drop: ClassNames | None = option(None, "classes to remove, the base's included", True)
    threshold: dict[str, str] | ClassNames | None = option(
        None, "classes' own thresholds, as in fish=0.6,shark=0.4", True
    )
    revert: str | None = option(None, "the revision to go back to, as in task-2")


class MergeOptions(Options):
    classes: ClassNames | None = option(None, "classes of OTHER to add (default: all)", True)
    revision: str | None = option(None, "the revision of OTHER (default: its latest)")


class PushOptions(RevisionOptions):
    public: bool = option(False, "make a new repo public")
    base: Names | None = option(
        None, "Hub ids of copies of the local bases that the model uses", True
    )


class PushSpaceOptions(Options):
    model: str | None = option(None, "the Hub repo of the model to show (default: the base alone)")
    public: bool = option(False, "make a new Space public")
    hardware: str | None = option(
        None, "of a new Space; a free account can have zero-a10g (ZeroGPU)"
    )


class DemoOptions(DeviceOptions):
    port: int | None = option(
        None, "port on 127.0.0.1 (default: the first free from 7860)", ge=1, le=65535
    )
    teach: bool = option(True, "let visitors teach their own copy of the model")
