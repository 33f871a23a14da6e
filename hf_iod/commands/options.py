"""Options of the commands other than `learn` and `benchmark`."""

from typing import Literal, Self

from pydantic import model_validator

from hf_iod.inference.options import DetectOptions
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


class RevisionOptions(Options):
    revision: str | None = option(None, "task-1, task-2, ... (default: the latest)")


class SplitOptions(DataOptions):
    split: Names | None = option(None, "splits to use (default: all)", True)


class InspectOptions(DataOptions):
    out: Location | None = option(None, "the picture of the labels (default: labels.png)")


class LoadOptions(RevisionOptions, DeviceOptions, DetectOptions):
    pass


class PredictOptions(LoadOptions):
    out: Location | None = option(None, "folder for pictures, videos and a COCO file")
    labels: Literal["coco", "yolo", "voc"] | None = option(
        None, "make --out a dataset in this format instead: plain images, and their labels"
    )

    @model_validator(mode="after")
    def _labels_need_a_folder(self) -> Self:
        if self.labels and not self.out:
            raise ValueError("--labels needs --out, the folder for the dataset.")
        return self


class ExportOptions(RevisionOptions):
    format: Literal["onnx", "peft"] = option("onnx", "one file for ONNX Runtime, or LoRA adapters")
    threshold: float = option(0, "lowest score that the ONNX file returns", ge=0, le=1)


class EvaluateOptions(RevisionOptions, SplitOptions, DeviceOptions, TileOptions):
    ap: ApKind = option("voc", "area under the curve, its 11-point form, or COCO's")
    unknown: bool = option(False, "also score the objects of classes that the model lacks")
    out: Location | None = option(None, "folder for report.html, which shows where the model errs")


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


class DemoOptions(DeviceOptions):
    port: int | None = option(
        None, "port on 127.0.0.1 (default: the first free from 7860)", ge=1, le=65535
    )
    teach: bool = option(True, "let visitors teach their own copy of the model")
