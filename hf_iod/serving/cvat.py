"""An auto-annotation function for `cvat-sdk`, which is installed apart.

cvat-cli task auto-annotate 1 --function-module hf_iod.serving.cvat -p model=str:MODEL
"""

from typing import Any

import cvat_sdk.auto_annotation as cvat
from PIL import Image

from hf_iod.hub.loading import open_history
from hf_iod.inference.loading import predictor_of
from hf_iod.inference.options import LoadOptions, names_shown


class DetectionFunction:
    def __init__(self, model: str, **options: Any) -> None:
        """`options` are those of `hf_iod.load`."""
        settings = LoadOptions.parse(options)
        self._predictor = predictor_of(open_history(model, settings.revision), model, settings)
        self._names = names_shown(settings, self._predictor.classes)
        labels = [
            cvat.label_spec(name, id_, type="rectangle") for id_, name in enumerate(self._names)
        ]
        self.spec = cvat.DetectionFunctionSpec(labels=labels)

    def detect(self, context: Any, image: Image.Image) -> list[Any]:
        return [
            cvat.rectangle(self._names.index(each["label"]), list(each["box"].values()))
            for each in self._predictor(image, threshold=context.conf_threshold)
        ]


create = DetectionFunction
