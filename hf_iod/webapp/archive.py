"""Unpacking a stranger's zip file, within limits and into its own folder only."""

import stat
import zipfile
import zlib
from pathlib import Path, PurePosixPath, PureWindowsPath

from hf_iod.errors import DatasetError, first_line

MAX_ZIP_MB = 200
MAX_UNPACKED_MB = 500
MAX_FILES = 5_000
MAX_LABEL_MB = 50  # parsing takes many times a file's size in memory
LIMITS = f"{MAX_ZIP_MB} MB zipped, {MAX_UNPACKED_MB} MB unpacked and {MAX_FILES:,} files"


def unpack(archive: Path, folder: Path) -> None:
    if archive.stat().st_size > MAX_ZIP_MB * 2**20:
        raise DatasetError(f"The archive is over the limits of {LIMITS}.")
    try:
        with zipfile.ZipFile(archive, metadata_encoding="utf-8") as content:
            members = content.infolist()
            _check(members)
            for member in members:
                # Some Windows tools write backslashes. zipfile reads no more than a declared size.
                member.filename = member.filename.replace("\\", "/")
                content.extract(member, folder)
    except UnicodeError:
        raise DatasetError(
            "The file names in this archive are not UTF-8. Use plain letters, or another zip tool."
        ) from None
    except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError, EOFError) as error:
        raise DatasetError(
            f"This is not a zip file that can be read ({first_line(error)})."
        ) from None


def _check(members: list[zipfile.ZipInfo]) -> None:
    if len(members) > MAX_FILES or sum(m.file_size for m in members) > MAX_UNPACKED_MB * 2**20:
        raise DatasetError(f"The archive is over the limits of {LIMITS}.")
    for member in members:
        name, path = member.filename, PureWindowsPath(member.filename)
        if path.anchor or ".." in path.parts or stat.S_ISLNK(member.external_attr >> 16):
            raise DatasetError(f"The archive reaches outside its own folder: '{name}'.")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DatasetError(f"'{name}' is not compressed the usual way (deflate).")
        is_label = PurePosixPath(name).suffix.lower() in (".json", ".xml", ".txt")
        if is_label and member.file_size > MAX_LABEL_MB * 2**20:
            raise DatasetError(f"The label file '{name}' is over the limit of {MAX_LABEL_MB} MB.")
