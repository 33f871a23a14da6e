"""The revision that is served: the latest that could be loaded and run."""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from hf_iod.console import say
from hf_iod.errors import first_line
from hf_iod.hub.history import History
from hf_iod.hub.loading import open_history, read_manifest
from hf_iod.inference.loading import predictor_of
from hf_iod.inference.options import LoadOptions

if TYPE_CHECKING:
    from hf_iod.inference.predictor import Predictor

FOLDER_SECONDS, HUB_SECONDS = 1.0, 30.0  # between looks for a new revision


class Revisions:
    """A request keeps the predictor that it began with, so none notices a change."""

    def __init__(self, source: str | os.PathLike[str], options: LoadOptions) -> None:
        self._source, self._options, self._closed = source, options, threading.Event()
        self._folder = folder if (folder := Path(source).expanduser()).exists() else None
        self.current = self._ready(open_history(source, options.revision))
        self.problem: str | None = None  # of a newer revision
        if options.revision in (None, "main"):
            threading.Thread(target=self._follow, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _ready(self, history: History) -> "Predictor":
        """Its first picture converts and compiles the networks."""
        predictor = predictor_of(history, self._source, self._options)
        predictor(Image.effect_noise((64, 48), 50))
        return predictor

    def _follow(self) -> None:
        wait = usual = FOLDER_SECONDS if self._folder else HUB_SECONDS
        while not self._closed.wait(wait):
            try:
                self._move_on()
                self.problem, wait = None, usual
            except Exception as error:  # whatever is wrong with it, the old one goes on
                if self.problem != (problem := first_line(error)):
                    say(f"Still serving {self.current.revision}: {problem}")
                self.problem, wait = problem, min(wait + usual, 5 * usual)

    def _move_on(self) -> None:
        serving = self.current.model.history.manifest
        if self._folder and read_manifest(self._folder) == serving:
            return
        if (history := open_history(self._folder or self._source, None)).manifest != serving:
            self.current = self._ready(history)
            say(f"Now serving {self.current.revision}.")
