"""The threads that run the model for waiting requests."""

import queue
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from hf_iod.detections import Detections
from hf_iod.inference.options import DetectOptions


@dataclass
class _Job:
    predictor: Any
    options: DetectOptions
    prepared: Any
    result: Future[Detections] = field(default_factory=Future)


class Workers:
    """Each takes what is waiting, up to `batch_size`, and never waits to fill a batch."""

    def __init__(self, threads: int, batch_size: int) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._batch_size = batch_size
        for _ in range(threads):
            threading.Thread(target=self._work, daemon=True).start()

    def submit(self, predictor: Any, options: DetectOptions, prepared: Any) -> Future[Detections]:
        self._jobs.put(job := _Job(predictor, options, prepared))
        return job.result

    def close(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while self._run_next_batch():
            pass
        self.close()  # for the next thread

    def _run_next_batch(self) -> bool:
        taken = [self._jobs.get()]
        with suppress(queue.Empty):
            while taken[-1] and len(taken) < self._batch_size:
                taken.append(self._jobs.get_nowait())
        jobs = [job for job in taken if job and job.result.set_running_or_notify_cancel()]
        jobs.sort(key=lambda job: (id(job.predictor), repr(job.options), job.prepared.shapes))
        for _, alike in groupby(jobs, lambda job: (job.predictor, job.options)):
            _run(list(alike))
        return all(taken)


def _run(jobs: list[_Job]) -> None:
    try:
        found = jobs[0].predictor.detect_prepared([job.prepared for job in jobs], jobs[0].options)
        for job, detections in zip(jobs, found, strict=True):
            job.result.set_result(detections)
    except Exception as error:  # it goes to those who wait
        for job in (job for job in jobs if not job.result.done()):
            job.result.set_exception(error)
