"""The model behind the demo. Visitors read it; nothing that they do can change it."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from hf_iod.devices import resolve_device
from hf_iod.hub.history import History
from hf_iod.hub.loading import open_history
from hf_iod.inference.predictor import Predictor
from hf_iod.learning.new_model import new_model
from hf_iod.methods import DEFAULT_METHOD, parse_options
from hf_iod.methods.auto import model_of
from hf_iod.options import DEFAULT_BASE
from hf_iod.webapp.examples import Examples

BASE_ONLY = "base"
_MODELS_IN_MEMORY = 3


class Served:
    """With no `source`, it serves the base's own classes."""

    def __init__(
        self,
        source: str | os.PathLike[str] | None,
        base: str = DEFAULT_BASE,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.device, self.precision = resolve_device(device), precision
        if source:
            self.history: History = open_history(source, None)
        else:
            options = parse_options({"base": base, "keep_base_classes": True}, DEFAULT_METHOD)
            self.history = new_model(options).history
        self.with_gpu: Callable[[Any], Any] | None = None  # ZeroGPU's decorator, which lends one
        self.revisions = self.history.manifest.revisions or [BASE_ONLY]
        self.model = lru_cache(_MODELS_IN_MEMORY)(self._open)
        self.model(self.revisions[-1])  # a broken model should stop the start, not a visitor
        self.examples = Examples(source, self.history.manifest.classes)

    def load(self, history: History) -> Predictor:
        return Predictor(model_of(history).to(self.device), precision=self.precision)

    def _open(self, revision: str) -> Predictor:
        return self.load(self.history if revision == BASE_ONLY else self.history.until(revision))
