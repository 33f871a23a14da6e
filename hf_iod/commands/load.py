"""`load`: a detector for a loop."""

from typing import TYPE_CHECKING, Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import LoadOptions
from hf_iod.hub.loading import open_history
from hf_iod.inference.options import require_classes

if TYPE_CHECKING:
    from hf_iod.inference.predictor import Predictor


def load(model: PathLike, **options: Any) -> "Predictor":
    """Open a folder or a Hub repo once. `detector(image)` then gives that image's detections."""
    settings = LoadOptions.parse(options)
    history = open_history(model, settings.revision)
    require_classes(settings, history.manifest.classes)
    # PyTorch takes seconds to import, so mistakes are reported first.
    from hf_iod.devices import resolve_device
    from hf_iod.inference.predictor import Predictor
    from hf_iod.methods.auto import model_of

    device = resolve_device(settings.device)
    return Predictor(model_of(history).to(device), settings, settings.precision)
