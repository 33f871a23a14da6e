"""The images and classes of one task."""

from dataclasses import dataclass, field, replace
from typing import Self

from hf_iod.data.records import Sample
from hf_iod.data.splits import subsample
from hf_iod.hub.manifest import Framing

_MIN_NEGATIVES = 32


@dataclass(frozen=True)
class TaskData:
    """`samples` have the boxes of `classes`, and perhaps of other classes that the model knows."""

    number: int
    classes: list[str]
    samples: list[Sample]
    framings: dict[str, Framing] = field(default_factory=dict)  # for each class
    unlabelled: list[Sample] = field(default_factory=list)

    def columns(self, first: int = 0) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.classes, first)}

    def labels_of(self, sample: Sample) -> list[str]:
        """The class of each object that is to be learned."""
        names = set(self.classes)
        return [box.name for box in sample.boxes if box.name in names and not box.crowd]

    @property
    def positives(self) -> list[Sample]:
        """The images that hold an object to be learned."""
        return [sample for sample in self.samples if self.labels_of(sample)]

    def with_few_negatives(self) -> list[Sample]:
        """Pictures with none of the task's objects teach less, so few of them are kept."""
        positives, negatives = self.positives, [s for s in self.samples if not self.labels_of(s)]
        return positives + subsample(negatives, max(len(positives) // 4, _MIN_NEGATIVES))

    def with_samples(self, samples: list[Sample]) -> Self:
        return replace(self, samples=samples)

    def of_classes(self, classes: list[str]) -> Self:
        return replace(self, classes=classes)
