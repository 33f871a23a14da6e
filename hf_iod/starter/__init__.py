"""The starter: what every expert starts from, and the statistics of everyday objects."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors.torch
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor

from hf_iod.errors import ModelError, first_line

SHIPPED = Path(__file__).parent
_ABOUT, _EXPERT, _EVERYDAY = "starter.json", "expert.safetensors", "everyday.safetensors"


class About(BaseModel):
    base: str  # the digests of the frozen networks whose features it was made from
    dinov2: str
    classes: list[str]  # the everyday ones


@dataclass(frozen=True)
class Starter:
    about: About
    expert: dict[str, Tensor]  # of one class, which is any object
    everyday: dict[str, Tensor]  # class statistics, of DINOv2's last layer

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            about = About.model_validate_json((folder / _ABOUT).read_bytes())
            files = (safetensors.torch.load_file(folder / name) for name in (_EXPERT, _EVERYDAY))
            return cls(about, *({k: v.float() for k, v in file.items()} for file in files))
        except (OSError, ValueError, SafetensorError) as error:
            raise ModelError(f"'{folder}' holds no starter ({first_line(error)})") from None

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _ABOUT).write_text(self.about.model_dump_json(indent=1) + "\n")
        halves = {name: tensor.cpu().half().contiguous() for name, tensor in self.expert.items()}
        safetensors.torch.save_file(halves, folder / _EXPERT)
        safetensors.torch.save_file(
            {k: v.cpu() for k, v in self.everyday.items()}, folder / _EVERYDAY
        )
