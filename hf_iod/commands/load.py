"""`load`: a detector for a loop."""

from typing import TYPE_CHECKING, Any

from hf_iod.commands.common import PathLike
from hf_iod.hub.loading import open_history
from hf_iod.inference.loading import predictor_of
from hf_iod.inference.options import LoadOptions

if TYPE_CHECKING:
    from hf_iod.inference.predictor import Predictor


def load(model: PathLike, **options: Any) -> "Predictor":
    """Open a folder or a Hub repo once. `detector(image)` then gives that image's detections."""
    settings = LoadOptions.parse(options)
    return predictor_of(open_history(model, settings.revision), model, settings)
