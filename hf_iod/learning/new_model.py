"""A model with no task yet, on a base that is pinned now."""

from hf_iod.detectors.detector import Detector
from hf_iod.detectors.pinning import pin
from hf_iod.errors import ModelError
from hf_iod.hub.history import History
from hf_iod.hub.manifest import Framing, Manifest
from hf_iod.methods import DEFAULT_METHOD, METHODS, method_named
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.options import LearnOptions


def new_model(options: LearnOptions) -> IncrementalDetector:
    method = options.method or DEFAULT_METHOD
    kind = method_named(method).model
    base, files = pin(options.base)
    detector = Detector(files, options.base)
    if detector.backbone_only and kind.needs_pretrained_transformer:
        able = [n for n, m in METHODS.items() if not m.model.needs_pretrained_transformer]
        raise ModelError(
            f"The base '{options.base}' is only a backbone. Use --method {' or '.join(able)}."
        )
    size = options.image_size if isinstance(options.image_size, int) else None
    size = size or detector.transformer.default_image_size
    detector.transformer.check_image_size(size)
    manifest = Manifest(
        method=method,
        base=base,
        input_format=detector.input_format(size),
        base_framing=Framing(image_size=size, picture_side=size),
        settings={name: getattr(options, name) for name in options.fixed},
        base_classes=list(detector.labels) if options.keep_base_classes else [],
    )
    return kind(History(manifest), detector)
