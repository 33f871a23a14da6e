"""Pictures to click and a dataset to teach: the model owner's, or else generated ones."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from huggingface_hub import snapshot_download
from matplotlib.cbook import get_sample_data

from hf_iod.data.shapes import SHAPES, write_shapes
from hf_iod.media.images import SUFFIXES
from hf_iod.scratch import ScratchFolder

FOLDER = "examples"  # in a model's folder or repo
_MOST_PICTURES = 6


class Examples:
    """Copies in a temporary folder, because Gradio serves files from few other places."""

    def __init__(self, source: str | os.PathLike[str] | None, classes: Collection[str]) -> None:
        self._home = ScratchFolder()
        home, own = self._home.path, _owners_files(source) if source else []
        pictures = [path for path in own if path.suffix.lower() in SUFFIXES][:_MOST_PICTURES]
        archives = [path for path in own if path.suffix.lower() == ".zip"]
        self.pictures = [shutil.copy(str(path), str(home)) for path in pictures]
        self.pictures = self.pictures or _generated_pictures(home, classes)
        self.dataset = (
            shutil.copy(str(archives[0]), str(home)) if archives else _shapes_zip(home, classes)
        )


def _owners_files(source: str | os.PathLike[str]) -> list[Path]:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        folder = Path(snapshot_download(str(source), allow_patterns=[f"{FOLDER}/*", "config.json"]))
    return sorted(path for path in folder.glob(f"{FOLDER}/[!.]*") if path.is_file())


def _generated_pictures(home: Path, classes: Collection[str]) -> list[str]:
    """Scenes of shapes, and the public-domain portrait that comes with matplotlib."""
    write_shapes(home, {"shapes": 3}, list(SHAPES), (640, 480), seed=4, most=4)
    scenes = sorted(map(str, home.glob("shapes/*.jpg")))
    portrait = shutil.copy(str(get_sample_data("grace_hopper.jpg", asfileobj=False)), str(home))
    return [*scenes, portrait] if SHAPES.keys() & set(classes) else [portrait, *scenes]


def _shapes_zip(home: Path, classes: Collection[str]) -> str:
    """Two shapes that the model lacks, if there are such."""
    names = sorted(SHAPES, key=lambda name: name in classes)[:2]
    data = write_shapes(home / "dataset", {"train": 12, "test": 3}, names, (640, 480), most=2)
    return shutil.make_archive(str(home / "-and-".join(names)), "zip", data)
