"""Temporary folders that a later run clears away if their own run was killed."""

import shutil
import tempfile
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock


class ScratchFolder:
    """A private folder, which goes with this object. A lock beside it says that it is in use."""

    def __init__(self, home: Path | None = None) -> None:
        home = home or Path(tempfile.gettempdir())
        home.mkdir(parents=True, exist_ok=True)
        for abandoned in home.glob("hf-iod-*.lock"):
            with suppress(OSError):  # it is in use, or another user's
                if not abandoned.is_symlink():
                    _remove(abandoned.with_suffix(""), _locked(abandoned))
        self.path = home / f"hf-iod-{uuid.uuid4().hex}"
        lock = _locked(self.path.with_suffix(".lock"))
        self.path.mkdir(mode=0o700)
        self.close = weakref.finalize(self, _remove, self.path, lock)


def _locked(path: Path) -> FileLock:
    lock = FileLock(path, timeout=0, thread_local=False)
    lock.acquire()
    return lock


def _remove(folder: Path, lock: FileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    folder.with_suffix(".lock").unlink(missing_ok=True)
