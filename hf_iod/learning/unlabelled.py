"""The pictures of `--unlabelled`."""

from pathlib import Path

from hf_iod.data.records import Sample
from hf_iod.data.tree import images_at
from hf_iod.errors import DatasetError
from hf_iod.images import probe_image
from hf_iod.inference.sources import expand, is_video
from hf_iod.prefetch import prefetch


def read_unlabelled(source: str, skip_bad: bool) -> list[Sample]:
    """Any labels beside them are not read."""
    paths = [each.content for each in expand([source], images_at)]
    if not paths or not all(isinstance(path, Path) and not is_video(path) for path in paths):
        raise DatasetError(f"--unlabelled {source}: give a folder of image files, or a glob.")

    def read(path: Path) -> Sample | None:
        try:
            return Sample(path, probe_image(path)[0], ())
        except DatasetError:
            if skip_bad:
                return None
            raise

    return list(filter(None, prefetch(read, paths)))
