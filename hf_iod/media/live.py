"""A camera or a stream, of which only the newest frame matters."""

import threading
import time
from typing import Any

from hf_iod.console import say
from hf_iod.errors import DatasetError
from hf_iod.media.frames import USUAL_RATE, Converter, Frame, decode, opened_video
from hf_iod.media.sources import Source

FIRST_WAIT, LONGEST_WAIT = 0.5, 10.0  # seconds before reconnecting, which double


class LiveFeed:
    """It decodes on a thread, and reconnects until it is closed. A first failure is final."""

    def __init__(self, source: Source, every: int, arrived: threading.Event) -> None:
        self.source, self._every, self._arrived = source, every, arrived
        self._newest: tuple[Any, ...] | None = None
        self._count, self._taken, self._start = 0, -every, 0.0
        self._error: DatasetError | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._read, daemon=True).start()

    def take(self) -> Frame | None:
        """The newest frame, if it is `every` frames past the last one that was taken."""
        if self._error:
            raise self._error
        if not (newest := self._newest) or newest[2] < self._taken + self._every:
            return None
        converter, frame, self._taken, seconds, rate = newest
        return converter.frame_of(frame, self._taken, seconds, rate)

    def close(self) -> None:
        self._closed.set()

    def _read(self) -> None:
        wait = FIRST_WAIT
        while not self._closed.is_set():
            before, error = self._count, DatasetError(f"{self.source.name}: it ended")
            try:
                self._read_connection()
            except DatasetError as failure:
                error = failure
            if not self._count:
                self._error = error
                return self._arrived.set()
            if self._count > before and not self._closed.is_set():
                say(f"{error}. Reconnecting.")
                wait = FIRST_WAIT
            self._closed.wait(wait)
            wait = min(2 * wait, LONGEST_WAIT)

    def _read_connection(self) -> None:
        with opened_video(self.source) as stream:
            converter, rate = Converter(stream), stream.guessed_rate or USUAL_RATE
            for _, frame in decode(stream, self.source.name):
                if self._closed.is_set():
                    return
                self._start = self._start or time.monotonic()
                self._newest = converter, frame, self._count, time.monotonic() - self._start, rate
                self._count += 1
                self._arrived.set()
