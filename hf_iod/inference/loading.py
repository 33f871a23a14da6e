"""From a saved revision to a predictor. PyTorch is imported only then."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from hf_iod.hub.history import History
from hf_iod.inference.options import LoadOptions, require_classes

if TYPE_CHECKING:
    from hf_iod.inference.predictor import Predictor


def predictor_of(
    history: History, source: str | os.PathLike[str], options: LoadOptions
) -> "Predictor":
    require_classes(options, history.manifest.classes)
    from hf_iod.devices import resolve_device
    from hf_iod.inference.predictor import Predictor
    from hf_iod.methods.auto import model_of

    model, folder = model_of(history).to(resolve_device(options.device)), Path(source).expanduser()
    model.name_or_path = str(folder.resolve() if folder.exists() else source)
    return Predictor(model, options, options.precision)
