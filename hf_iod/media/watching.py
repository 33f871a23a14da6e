"""Watching folders: each picture is handed out when it is whole, and once."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from hf_iod.errors import DatasetError
from hf_iod.media.images import probe_image
from hf_iod.media.sources import ImagesAt

POLL_SECONDS = 0.5
PATIENCE_SECONDS = 30  # for a file that does not decode, and no longer changes

Stamp = tuple[bytes, int, int]  # a file's path, size and time of change


class Watcher:
    """What was read is kept on disk, for these folders and this `purpose`."""

    def __init__(self, folders: Sequence[Path], purpose: str, images_at: ImagesAt) -> None:
        self._folders, self._images_at = folders, images_at
        key = hashlib.sha256(repr((sorted(f.resolve() for f in folders), purpose)).encode())
        self.record = Path(
            constants.HF_ASSETS_CACHE, "hf-iod", f"watched-{key.hexdigest()[:20]}.db"
        )
        self.record.parent.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(self.record, check_same_thread=False)
        self._database.execute("CREATE TABLE IF NOT EXISTS done (path PRIMARY KEY, size, time)")
        self._since: dict[Stamp, float] = {}  # when each waiting file was first seen as it is
        self._handed: dict[Path, Stamp] = {}
        self._next_poll = 0.0

    def ready(self) -> list[Path]:
        """The new files that have not changed since the last poll, oldest first."""
        if (now := time.monotonic()) < self._next_poll:
            return []
        new = dict(self._new_files())
        steady = [path for path, stamp in new.items() if stamp in self._since]
        self._since = {stamp: self._since.get(stamp, now) for stamp in new.values()}
        self._next_poll = now + max(POLL_SECONDS, 5 * (time.monotonic() - now))
        given_up = {path for path in steady if now - self._since[new[path]] > PATIENCE_SECONDS}
        self._handed = {path: new[path] for path in steady if path in given_up or _is_whole(path)}
        return sorted(self._handed, key=lambda path: new[path][2])

    def mark_done(self, path: Path) -> None:
        with self._database:
            self._database.execute("REPLACE INTO done VALUES (?, ?, ?)", self._handed[path])

    def close(self) -> None:
        self._database.close()

    def _new_files(self) -> list[tuple[Path, Stamp]]:
        files, query = [], "SELECT 1 FROM done WHERE path = ? AND size = ? AND time = ?"
        for folder in self._folders:
            for path in self._images_at(folder):
                with suppress(OSError):  # it is gone again
                    status = path.stat()
                    stamp = os.fsencode(os.path.abspath(path)), status.st_size, status.st_mtime_ns
                    if not self._database.execute(query, stamp).fetchone():
                        files.append((path, stamp))
        return files


def _is_whole(path: Path) -> bool:
    try:
        return bool(probe_image(path))
    except DatasetError:
        return False
