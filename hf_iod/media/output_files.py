"""Writing results into a folder that the user chose, without replacing any file of theirs."""

import errno
import hashlib
import os
import secrets
import shutil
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
        self._checksums: set[bytes] | None = None  # those of the ledger, once they are needed
        for name in names:
            self.require_free(name)

    def lacks(self, name: str) -> bool:
        return not os.path.lexists(self.path / name)

    def is_free(self, name: str) -> bool:
        if self.lacks(name):
            return True
        target, ledger = self.path / name, self.path / LEDGER
        if self._checksums is None:
            self._checksums = set(ledger.read_bytes().split() if ledger.is_file() else ())
        return target.is_file() and not target.is_symlink() and _checksum(target) in self._checksums

    def require_free(self, name: str) -> None:
        if not self.is_free(name):
            raise OptionError(
                f"'{self.path / name}' exists, and hf-iod did not write it as it is. Move it "
                "away, or choose another name."
            )

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A path to write to. The file gets its name once it is whole."""
        target = self.path / name
        make_folder(target.parent)
        self.require_free(name)
        partial = target.with_name(f".hf-iod-{secrets.token_hex(8)}{target.suffix}")
        try:
            yield partial
            if (self.path / LEDGER).is_symlink():
                (self.path / LEDGER).unlink()
            with (self.path / LEDGER).open("ab") as ledger:
                ledger.write((checksum := _checksum(partial)) + b"\n")
            if self._checksums is not None:
                self._checksums.add(checksum)
            partial.replace(target)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(error.errno, f"Could not write '{target}': {error.strerror}") from None
        finally:
            partial.unlink(missing_ok=True)

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as path:
            path.write_text(text, encoding="utf-8")


@contextmanager
def writing_folder(folder: Path) -> Iterator[Path]:
    """For one that is new or empty. It gets its files once they are all whole."""
    partial = make_folder(folder.absolute().parent) / f".hf-iod-{secrets.token_hex(8)}"
    try:
        yield make_folder(partial)
        for path in list(partial.iterdir()):
            shutil.move(path, make_folder(folder))
    finally:
        shutil.rmtree(partial, ignore_errors=True)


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
