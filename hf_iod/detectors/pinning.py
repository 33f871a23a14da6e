"""Pretrained models that ours depend on, pinned so that they can never change unnoticed."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from tqdm.auto import tqdm

from hf_iod.errors import ModelError, first_line

_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]


class _SlowOnly(tqdm):
    """A bar only on a terminal, and not for files that are already cached."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("name", None)
        super().__init__(*args, **kwargs | {"delay": 2, "leave": False, "disable": None})


@dataclass(frozen=True)
class Pin:
    """A Hub id with its commit, or a folder with none; and a digest of the config and weights."""

    id: str
    commit: str | None
    sha256: str


def pin(source: str, **hub_options: Any) -> tuple[Pin, Path]:
    """Find a model as it is today. Returns its pin and the folder that holds its files."""
    if Path(source).is_dir():
        folder = Path(source).resolve()
        return Pin(str(folder), None, _digest(folder, source)), folder
    folder = _download(source, None, hub_options)
    return Pin(source, folder.name, _digest(folder, source)), folder


def fetch(pinned: Pin, **hub_options: Any) -> Path:
    """The folder of a pinned model, checked against the pin."""
    if not pinned.commit and not Path(pinned.id).is_dir():
        raise ModelError(
            f"This model needs the folder '{pinned.id}', which is gone. If you moved it, put its "
            "new path in place of that one in the model's config.json."
        )
    folder = _download(pinned.id, pinned.commit, hub_options) if pinned.commit else Path(pinned.id)
    if _digest(folder, pinned.id) != pinned.sha256:
        raise ModelError(
            f"The base '{pinned.id}' has changed since this model was trained on it. "
            "Put the original files back, or learn the tasks again in a new folder."
        )
    return folder


def _download(repo_id: str, commit: str | None, hub_options: dict[str, Any]) -> Path:
    try:
        settings = {"allow_patterns": _FILES, "tqdm_class": _SlowOnly, **hub_options}
        return Path(snapshot_download(repo_id, revision=commit, **settings))
    except Exception as error:  # the client's errors for a bad id, token or network share no base
        raise ModelError(
            f"The base '{repo_id}' is not a folder, and could not be fetched from the Hub or "
            f"its cache. Check the name and the network. ({first_line(error)})"
        ) from error


def _digest(folder: Path, name: str) -> str:
    weights = sorted(folder.glob("model*.safetensors"))
    if not weights or not (folder / "config.json").is_file():
        raise ModelError(f"The base '{name}' has no config.json with model.safetensors beside it.")
    digest = hashlib.sha256()
    for path in [folder / "config.json", *weights]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
