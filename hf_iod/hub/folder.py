"""Saving revisions to a folder. A save is atomic: config.json is replaced last."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import constants

from hf_iod.console import say
from hf_iod.errors import ModelError, first_line
from hf_iod.hub.card_edits import with_edits
from hf_iod.hub.files import LOADER, folder_edits, revision_files
from hf_iod.hub.history import CARD, PROCESSOR, History
from hf_iod.hub.loading import read_manifest
from hf_iod.hub.manifest import CONFIG, Manifest

STAGING = ".hf-iod-saving"  # also marks what a killed first save leaves behind as ours
_LOCK = ".hf-iod-lock"
_HARMLESS = {_LOCK, ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found", ".git", ".gitattributes"}


def holds_model(folder: Path) -> bool:
    """Whether `folder` has a model, as against room for one. Anything else is an error."""
    if (folder / CONFIG).is_file():
        return bool(read_manifest(folder))
    if folder.exists():
        names = {path.name for path in folder.iterdir()} - _HARMLESS if folder.is_dir() else {""}
        if STAGING in names:
            names = {name for name in names if not _is_ours(name)}
        if names:
            raise ModelError(f"'{folder}' holds something else than an hf-iod model; not writing.")
    return False


def require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise ModelError(
            f"Cannot save to '{folder}': '{nearest}' is no folder that you may write to."
        )


@contextmanager
def exclusive_use(model_folder: Path) -> Iterator[None]:
    """No other command adds a revision to the folder meanwhile."""
    scratch = scratch_of(model_folder)
    scratch.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(scratch.with_suffix(".lock"))
    try:  # the short wait outlasts another run's search for abandoned features
        lock.acquire(timeout=2)
    except Timeout:
        raise ModelError(f"Another run is adding to '{model_folder}'; wait for it.") from None
    try:
        yield
    finally:
        lock.release()


def scratch_of(model_folder: Path) -> Path:
    """Where a run on that model keeps its lock, its checkpoints and its feature cache."""
    key = hashlib.sha256(os.fsencode(model_folder.resolve())).hexdigest()[:20]
    return Path(constants.HF_ASSETS_CACHE) / "hf-iod" / key


def require_room(folder: Path, revisions: list[str]) -> None:
    """A `task-N` folder that config.json does not name is ours only if a killed save left it."""
    taken = [name for name in revisions if (folder / name).exists()]
    if taken and not (folder / STAGING).exists():
        raise ModelError(f"'{folder / taken[0]}' is not part of the model; move it away.")


def save_history(history: History, folder: Path) -> None:
    """Add the revisions that `folder` lacks. It never replaces one."""
    holds_model(folder)
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK, timeout=60):
            _add_revisions(history, folder)
    except ModelError:
        raise
    except (OSError, Timeout) as error:
        raise ModelError(f"Could not save to '{folder}': {first_line(error)}") from error
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)
            if is_new and not any(folder.iterdir()):
                folder.rmdir()


def _is_ours(name: str) -> bool:
    return name in (STAGING, PROCESSOR, LOADER, CARD) or bool(re.fullmatch(r"task-\d+", name))


def _add_revisions(history: History, folder: Path) -> None:
    saved = read_manifest(folder) if holds_model(folder) else None
    if saved and not history.manifest.starts_with(saved):
        raise ModelError(f"'{folder}' holds other revisions than this model's; not writing.")
    new = history.manifest.revisions[len(saved.tasks) if saved else 0 :]
    files = {k: v for name in new for k, v in revision_files(history.until(name)).items()}
    if not files:
        return
    staging = folder / STAGING
    require_room(folder, new)
    moved = [*new, *(n for n in (PROCESSOR, LOADER) if not (saved and (folder / n).exists()))]
    try:
        for name, content in files.items():
            _write_durably(staging / name, content)
        for name in moved:
            _remove(folder / name)
            os.replace(staging / name, folder / name)
        if PROCESSOR not in moved:  # it only gains sizes, so it suits the last revision too
            os.replace(staging / PROCESSOR, folder / PROCESSOR)
        os.replace(staging / CONFIG, folder / CONFIG)
    except OSError:
        for name in [*moved, STAGING]:
            _remove(folder / name)
        raise
    try:
        _refresh_card(folder, files[CARD].decode(), saved or history.manifest)
    except OSError as error:  # the task is saved, and its own folder has the card too
        say(f"{CARD} was left as it is. {first_line(error)}")
    _remove(staging)


def _refresh_card(folder: Path, generated: str, saved: Manifest) -> None:
    staged = folder / STAGING / CARD
    if edits := folder_edits(folder, saved):
        _write_durably(staged, with_edits(generated, edits).encode())
    os.replace(staged, folder / CARD)


def _write_durably(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
