"""Writing results into a folder that the user chose, without replacing any file of theirs."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_iod.errors import OptionError

LEDGER = ".hf-iod-outputs"  # the checksums of the files that were written here, one to a line


class OutputFolder:
    """A file is replaced only if it is, byte for byte, one that hf-iod wrote into this folder."""

    def __init__(self, path: Path, names: Iterable[str] = ()) -> None:
        """`names` are checked now, so that a refusal costs no work."""
        self.path = path
        for name in names:
            self.require_free(name)

    def is_free(self, name: str) -> bool:
        target, ledger = self.path / name, self.path / LEDGER
        if not os.path.lexists(target):
            return True
        is_plain_file = target.is_file() and not target.is_symlink()
        return is_plain_file and ledger.is_file() and _checksum(target) in ledger.read_bytes()

    def require_free(self, name: str) -> None:
        if not self.is_free(name):
            raise OptionError(
                f"'{self.path / name}' exists, and hf-iod did not write it as it is. Move it "
                "away, or choose another --out."
            )

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A path to write to. The file gets its name once it is whole."""
        make_folder(self.path)
        self.require_free(name)
        partial = self.path / f".hf-iod-{os.getpid()}{Path(name).suffix}"
        try:
            yield partial
            with (self.path / LEDGER).open("ab") as ledger:
                ledger.write(_checksum(partial) + b"\n")
            partial.replace(self.path / name)
        finally:
            partial.unlink(missing_ok=True)

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as path:
            path.write_text(text, encoding="utf-8")


def is_new_or_empty(folder: Path) -> bool:
    return not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir()))


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OptionError(f"Cannot write to the folder '{path}': {error.strerror}.") from None
    return path


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
