import stat
import zipfile

import pytest

from hf_iod import DatasetError
from hf_iod.webapp import archive
from tests.support.tools import snapshot


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def link():
    member = zipfile.ZipInfo("link")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    "name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "/out.txt", "C:\\out.txt", link()]
)
def test_an_archive_that_reaches_outside_is_refused_whole(tmp_path, name):
    with pytest.raises(DatasetError, match="reaches outside"):
        archive.unpack(zipped(tmp_path / "a.zip", {"fine.txt": "x", name: "x"}), tmp_path / "in")
    assert list(snapshot(tmp_path)) == ["a.zip"]


@pytest.mark.parametrize(
    ("limit", "value"),
    [("MAX_FILES", 1), ("MAX_UNPACKED_MB", 1), ("MAX_ZIP_MB", 0), ("MAX_LABEL_MB", 1)],
)
def test_an_archive_past_a_limit_is_refused(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(archive, limit, value)
    with pytest.raises(DatasetError, match="over the limit"):
        archive.unpack(
            zipped(tmp_path / "a.zip", {"a.json": bytes(2**21), "b": ""}), tmp_path / "in"
        )
    assert list(snapshot(tmp_path)) == ["a.zip"]


def test_backslashes_are_folders_and_other_files_are_not_archives(tmp_path):
    archive.unpack(zipped(tmp_path / "a.zip", {"labels\\a.txt": "x"}), tmp_path / "in")
    assert snapshot(tmp_path / "in") == {"labels/a.txt": b"x"}
    with pytest.raises(DatasetError, match="not a zip file"):
        archive.unpack(tmp_path / "in" / "labels" / "a.txt", tmp_path / "other")


def test_utf8_names_need_no_flag(tmp_path):
    path = zipped(tmp_path / "a.zip", {"cafXX.txt": "x"})
    path.write_bytes(path.read_bytes().replace(b"cafXX", "café".encode()))
    archive.unpack(path, tmp_path / "in")
    assert list(snapshot(tmp_path / "in")) == ["café.txt"]
