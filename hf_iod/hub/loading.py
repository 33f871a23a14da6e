"""Reading a revision from a folder or from the Hub."""

import os
import re
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, hf_hub_download
from huggingface_hub.errors import RevisionNotFoundError

from hf_iod.errors import ModelError, first_line
from hf_iod.hub.history import History, weights_files
from hf_iod.hub.manifest import CONFIG, Manifest, no_such_revision
from hf_iod.hub.migration import manifest_of

HUB_OPTIONS = ("token", "cache_dir", "local_files_only", "force_download")


def open_history(
    source: str | os.PathLike[str], revision: str | None, **hub_options: Any
) -> History:
    """A revision of the model in a folder or, if there is no such folder, in a Hub repo."""
    if os.path.exists(path := os.path.expanduser(source)):
        return read_history(Path(path), revision)
    if not isinstance(source, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise ModelError(f"There is no model folder '{source}'.")
    try:
        config = Path(hf_hub_download(source, CONFIG, revision=revision, **hub_options))
        manifest = manifest_of(config.read_bytes(), source)
        commit = config.parent.name  # so that every file comes from one state of the repo
        paths = {
            name: Path(hf_hub_download(source, name, revision=commit, **hub_options))
            for name in weights_files(manifest)
        }
    except RevisionNotFoundError:
        tags = HfApi(token=hub_options.get("token")).list_repo_refs(source).tags
        names = sorted((tag.name for tag in tags), key=lambda name: (len(name), name))
        raise no_such_revision(source, str(revision), names) from None
    except ModelError:
        raise
    except Exception as error:  # the client's errors for a bad id, token or network share no base
        raise ModelError(
            f"'{source}' is not a folder, and could not be fetched from the Hub or its cache. "
            f"Check the name, your token and the network. ({first_line(error)})"
        ) from error
    return History(manifest, {name: path.read_bytes() for name, path in paths.items()}).verified(
        source
    )


def read_manifest(folder: Path) -> Manifest:
    if not (folder / CONFIG).is_file():
        raise ModelError(f"'{folder}' is not an hf-iod model: it has no {CONFIG}.")
    return manifest_of((folder / CONFIG).read_bytes(), folder)


def read_history(folder: Path, revision: str | None = None) -> History:
    manifest = read_manifest(folder).until(revision, folder)
    try:
        weights = {name: (folder / name).read_bytes() for name in weights_files(manifest)}
    except OSError as error:
        raise ModelError(f"'{folder}' is incomplete: {first_line(error)}") from None
    return History(manifest, weights).verified(folder)
