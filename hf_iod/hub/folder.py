"""Revisions in a folder. A save is atomic: config.json is replaced last, and names the rest."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hf_iod.errors import ModelError, first_line
from hf_iod.hub.files import revision_files
from hf_iod.hub.history import CARD, CONFIG, PROCESSOR, History, Manifest, starts_with, weights_file

STAGING = ".hf-iod-saving"  # also marks what a killed first save leaves behind as ours
_LOCK = ".hf-iod-lock"
_HARMLESS = {_LOCK, ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found", ".git", ".gitattributes"}


def read_manifest(folder: Path) -> Manifest:
    if not (folder / CONFIG).is_file():
        raise ModelError(f"'{folder}' is not an hf-iod model: it has no {CONFIG}.")
    return Manifest.from_config((folder / CONFIG).read_bytes(), folder)


def read_history(folder: Path, revision: str | None = None) -> History:
    manifest = read_manifest(folder).until(revision, folder)
    try:
        weights = [(folder / weights_file(name)).read_bytes() for name in manifest.revisions]
    except OSError as error:
        raise ModelError(f"'{folder}' is incomplete: {first_line(error)}") from None
    return History(manifest, weights).verified(folder)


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
    return name in (STAGING, PROCESSOR, CARD) or bool(re.fullmatch(r"task-\d+", name))


def _add_revisions(history: History, folder: Path) -> None:
    saved = read_manifest(folder) if holds_model(folder) else None
    if saved and not starts_with(history.manifest, saved):
        raise ModelError(f"'{folder}' holds other revisions than this model's; not writing.")
    new = history.manifest.revisions[len(saved.tasks) if saved else 0 :]
    files = {k: v for name in new for k, v in revision_files(history.until(name)).items()}
    if not files:
        return
    staging = folder / STAGING
    was_interrupted = staging.exists()
    if not was_interrupted and (taken := [name for name in new if (folder / name).exists()]):
        raise ModelError(f"'{folder / taken[0]}' is not part of the model; move it away.")
    moved = [*new, *([] if saved else [PROCESSOR])]
    try:
        for name, content in files.items():
            _write_durably(staging / name, content)
        for name in moved:
            _remove(folder / name)
            os.replace(staging / name, folder / name)
        os.replace(staging / CONFIG, folder / CONFIG)
    except OSError:
        for name in [*moved, STAGING]:
            _remove(folder / name)
        raise
    with suppress(OSError):  # the task is saved, and its own folder has the card too
        if not saved or not _has_edited_card(folder, saved):
            os.replace(staging / CARD, folder / CARD)
    _remove(staging)


def _has_edited_card(folder: Path, saved: Manifest) -> bool:
    own = {path.read_bytes() for name in saved.revisions for path in (folder / name).glob(CARD)}
    return any(path.read_bytes() not in own for path in folder.glob(CARD))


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
