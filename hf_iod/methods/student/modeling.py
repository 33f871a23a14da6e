"""A student: a timm backbone and an expert, both trained. It needs no other network's weights."""

import logging
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig

from hf_iod.detectors.conversion import FrozenNetwork, digest_of
from hf_iod.errors import ModelError
from hf_iod.hub.history import History
from hf_iod.hub.manifest import Task
from hf_iod.methods.append_only.heads.network import MIN_PROPOSAL_SCORE, Expert
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.features import Features
from hf_iod.modeling.logits import unknown_logit
from hf_iod.modeling.outputs import IncrementalOutput
from hf_iod.seeding import seeded

STRIDES = {"fine": 8, "middle": 16, "coarse": 32}


class StudentNetwork(FrozenNetwork):
    """Pixels to the expert's `convolve`, and then the mean of the backbone's last map."""

    is_convolutional, int8 = True, "if asked"

    def __init__(self, architecture: str, classes: int, weights: str | None = None) -> None:
        import timm  # slow to import

        super().__init__()
        logging.getLogger("timm").setLevel(logging.ERROR)  # of the classifier that is left out
        if not timm.is_model(architecture):
            raise ModelError(f"timm has no model '{architecture}'.")
        body: Any = timm.create_model(
            f"local-dir:{weights}" if weights else architecture,
            pretrained=bool(weights),
            features_only=True,
            out_indices=(-3, -2, -1),
        )
        if body.feature_info.reduction() != list(STRIDES.values()):
            raise ModelError(f"'{architecture}' does not end with maps of strides 8, 16 and 32.")
        channels = dict(zip(STRIDES, body.feature_info.channels(), strict=True))
        self.body, self.expert = body, Expert(channels, STRIDES["middle"], classes)
        self.to(memory_format=torch.channels_last)

    def maps_of(self, pixel_values: Tensor) -> list[Tensor]:
        return self.body(pixel_values.contiguous(memory_format=torch.channels_last))

    def forward(self, pixel_values: Tensor) -> list[Tensor]:
        maps = self.maps_of(pixel_values)
        return [*self.expert.convolve(maps), maps[-1].mean((2, 3), keepdim=True)]


class StudentBase(nn.Module):
    """What the other models have as their `Detector`."""

    def __init__(self, network: StudentNetwork) -> None:
        super().__init__()
        self.backbone, self.labels = network, dict[str, int]()


class StudentConfig(PreTrainedConfig):
    model_type = "hf_iod_student"


class StudentDetector(IncrementalDetector):
    config_class = StudentConfig

    @classmethod
    @torch.inference_mode(False)
    def from_history(cls, history: History, **hub_options: Any) -> Self:
        settings = history.manifest.settings
        with seeded(0):
            base: Any = StudentBase(StudentNetwork(settings["architecture"], settings["outputs"]))
        return cls(history, base, **hub_options)

    def build(self, **settings: Any) -> None:
        pass

    def grow(self, number: int, task: Task) -> None:
        pass

    def adopt(self, history: History) -> None:
        super().adopt(history)
        network = self.detector.backbone
        network.digest = digest_of(network) if history.weights else None

    def read(self, features: Features) -> IncrementalOutput:
        expert: Any = self.detector.backbone.expert
        pyramid = expert.pyramid_of(*features.maps[:-1])
        logits, boxes, objectness = expert.detect(pyramid, features.size_wh, MIN_PROPOSAL_SCORE)
        return self.output_of(logits, boxes, unknown_logit(objectness, logits))
