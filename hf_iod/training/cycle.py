"""A schedule whose steps alternate between a phase with the detection loss and one without."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Cycle:
    detection_steps: int = 1
    other_steps: int = 0

    def __len__(self) -> int:
        return self.detection_steps + self.other_steps

    def detects_at(self, step: int) -> bool:
        return step % len(self) < self.detection_steps

    def steps_for(self, detection_steps: float) -> int:
        """How many steps hold so many of the first phase, or of the only one."""
        return math.ceil(detection_steps * len(self) / (self.detection_steps or len(self)))

    def interleave(
        self, detection: Callable[[int], T], other: Callable[[int], T]
    ) -> Callable[[int], T]:
        """Each phase counts its own steps, so that each has whole epochs."""

        def at(step: int) -> T:
            cycles, offset = divmod(step, len(self))
            if self.detects_at(step):
                return detection(cycles * self.detection_steps + offset)
            return other(cycles * self.other_steps + offset - self.detection_steps)

        return at
