"""Each visitor's photos, model and running task. They live on the server, so a reload keeps them.

The browser holds only a random token.
"""

import secrets
import shutil
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hf_iod.console import PROGRESS_LISTENER
from hf_iod.data.records import Box
from hf_iod.errors import HfIodError, TrainingError
from hf_iod.hub.folder import scratch_of
from hf_iod.scratch import ScratchFolder

KEPT_SECONDS = 3600  # after a visitor's last action
MAX_QUEUE = 8
NO_TOKEN = "none"  # the browser does not store an empty value
_SWEEP_SECONDS = 60
_FIRST_STAGE = "reading the images and loading the model"
Report = dict[str, Any]


@dataclass
class Photo:
    path: Path
    preview: Path  # a copy that fits the screen, to draw on
    preview_wh: tuple[int, int]
    boxes: list[Box] = field(default_factory=list)  # in fractions of the photo
    taught_as: str = ""  # the class that its boxes were learned as
    shown: dict[str, list[Box]] = field(default_factory=dict)  # the boxes that each open page has


@dataclass
class Job:
    """One call of `learn`."""

    future: Future[None] = field(default_factory=Future)
    stage: str = _FIRST_STAGE
    count: tuple[int, int] | None = None
    cancelled: bool = False
    problem: str = ""

    def on_progress(self, count: tuple[int, int], stage: str) -> None:
        if self.cancelled:
            raise CancelledError
        self.stage, self.count = stage, count

    def cancel(self) -> None:
        self.cancelled = True
        self.future.cancel()  # which works only while it waits


@dataclass
class Visitor:
    token: str = field(default_factory=secrets.token_urlsafe)
    scratch: ScratchFolder = field(default_factory=ScratchFolder)
    photos: list[Photo] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)  # one for each task that they added
    trial: Path | None = None  # a photo that they drew nothing on, to try the model with
    job: Job | None = None
    discards: int = 0  # so that the next model's revisions are not taken for the last one's
    lost_earlier_work: bool = False  # they came with a token that had expired
    last_seen: float = field(default_factory=time.monotonic)

    @property
    def home(self) -> Path:
        return self.scratch.path

    @property
    def folder(self) -> Path:
        return self.home / "model"

    @property
    def is_busy(self) -> bool:
        return self.job is not None and not self.job.future.done()


class Visitors:
    """It runs one task at a time."""

    def __init__(self) -> None:
        self._all: dict[str, Visitor] = {}
        self._lock, self._closed = threading.RLock(), threading.Event()
        self._worker = ThreadPoolExecutor(1)
        threading.Thread(target=self._sweep_until_closed, daemon=True).start()

    def find(self, token: object) -> Visitor | None:
        with self._lock:
            self.sweep()
            if visitor := self._all.get(str(token)):
                visitor.last_seen = time.monotonic()
            return visitor

    def find_or_add(self, token: object) -> Visitor:
        with self._lock:
            visitor = self.find(token) or Visitor(lost_earlier_work=token != NO_TOKEN)
            self._all[visitor.token] = visitor
            return visitor

    def start(self, visitor: Visitor, teach: Callable[[], Report]) -> None:
        with self._lock:
            if visitor.is_busy:
                raise TrainingError("Your model is still learning. Wait for it, or cancel it.")
            if (busy := sum(each.is_busy for each in self._all.values())) >= MAX_QUEUE:
                raise TrainingError("Too many visitors are teaching just now. Try again soon.")
            visitor.job = job = Job(
                stage="waiting for another visitor's task" if busy else _FIRST_STAGE
            )
            job.future = self._worker.submit(_run, visitor, job, teach)

    def discard_model(self, visitor: Visitor) -> None:
        """Their photos and boxes stay."""
        with self._lock:
            if visitor.is_busy:
                raise TrainingError("Your model is still learning. Wait for it, or cancel it.")
            for folder in (visitor.folder, visitor.home / "download"):
                shutil.rmtree(folder, ignore_errors=True)
            visitor.reports, visitor.job, visitor.trial = [], None, None
            visitor.discards += 1
            for photo in visitor.photos:
                photo.taught_as = ""

    def remove(self, visitor: Visitor) -> None:
        with self._lock:
            self._all.pop(visitor.token, None)
        if visitor.job:
            visitor.job.cancel()
            visitor.job.future.add_done_callback(lambda _: visitor.scratch.close())
        else:
            visitor.scratch.close()

    def sweep(self) -> None:
        with self._lock:
            for visitor in list(self._all.values()):
                if not visitor.is_busy and time.monotonic() - visitor.last_seen > KEPT_SECONDS:
                    self.remove(visitor)

    def close(self) -> None:
        self._closed.set()
        for visitor in list(self._all.values()):
            self.remove(visitor)
        self._worker.shutdown()

    def _sweep_until_closed(self) -> None:
        while not self._closed.wait(_SWEEP_SECONDS):
            self.sweep()


def _run(visitor: Visitor, job: Job, teach: Callable[[], Report]) -> None:
    job.stage = _FIRST_STAGE
    PROGRESS_LISTENER.set(job.on_progress)
    try:
        visitor.reports.append(teach())
        job.cancelled = False  # if it was, it was too late
    except CancelledError:
        pass
    except HfIodError as error:
        job.problem = str(error)
    except Exception:  # no caller is left to report it
        traceback.print_exc()
        job.problem = "Learning failed with an unexpected error. The server's log has the details."
    finally:
        shutil.rmtree(scratch_of(visitor.folder), ignore_errors=True)  # nobody resumes these
        visitor.last_seen = time.monotonic()
