"""Following objects from frame to frame, with ByteTrack."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hf_iod.detections import Detections
from hf_iod.errors import OptionError, first_line

MIN_FRAMES = 2  # that an object is seen in, before it is counted
_FORGOTTEN_FRAMES = 10_000


@dataclass
class _Track:
    labels: Counter[str] = field(default_factory=Counter)
    counted_as: str | None = None
    last_seen: int = 0


class Tracker:
    """For one source. A track is of the class that it has had most often."""

    def __init__(self, frames_a_second: float) -> None:
        try:
            import supervision  # these are slow to import
            import trackers
        except ImportError as error:
            raise OptionError(
                f"--track needs OpenCV, which did not load ({first_line(error)}). On Debian or "
                "Ubuntu, install libgl1 and libglib2.0-0."
            ) from None
        self._boxes_of = supervision.Detections
        # Every box that it gets is one that is shown.
        self._tracker = trackers.ByteTrackTracker(
            frame_rate=2 * max(frames_a_second, 5),
            track_activation_threshold=0,
            high_conf_det_threshold=0,
            minimum_consecutive_frames=1,
        )
        self._tracks: dict[int, _Track] = {}
        self._frames, self.counts = 0, Counter[str]()

    def follow(self, found: Detections) -> Detections:
        rows: Any = {"row": np.arange(len(found.scores))}
        boxes = self._boxes_of(found.boxes_xyxy, confidence=found.scores, data=rows)
        self._tracker.update(boxes)  # a track gets its id only at its second update
        followed: Any = self._tracker.update(boxes)
        ids = np.full(len(found.scores), -1)
        ids[followed.data.get("row", [])] = followed.tracker_id
        self._frames += 1
        for id_, label in zip(ids[ids >= 0].tolist(), found.labels[ids >= 0], strict=True):
            self._count(self._tracks.setdefault(id_, _Track()), label)
        if not self._frames % _FORGOTTEN_FRAMES:
            oldest = self._frames - _FORGOTTEN_FRAMES
            self._tracks = {k: v for k, v in self._tracks.items() if v.last_seen > oldest}
        return replace(found, tracks=ids)

    def _count(self, track: _Track, label: str) -> None:
        track.labels[label] += 1
        track.last_seen = self._frames
        if track.labels.total() >= MIN_FRAMES:
            self.counts -= Counter([track.counted_as] if track.counted_as else [])
            [(track.counted_as, _)] = track.labels.most_common(1)
            self.counts[track.counted_as] += 1
