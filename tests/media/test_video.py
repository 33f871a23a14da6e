import json
import shutil
import time

import numpy as np
import pytest
from PIL import Image, ImageOps

import hf_iod
from hf_iod import DatasetError
from hf_iod.media.downloads import Download
from hf_iod.media.frames import frames_of
from hf_iod.media.sources import Source
from tests.support.media import scene, server, write_clip

SCENES = [scene(seed) for seed in range(20)]


@pytest.fixture(scope="module")
def detector(trained):
    return hf_iod.load(trained())


def frames(path):
    return list(frames_of(Source(str(path), path.stem, path)))


@pytest.mark.parametrize(
    ("name", "container"),
    [("a.MTS", "mpegts"), ("a.ts", "mpegts"), ("a.3gp", "3gp"), ("a.flv", "flv"), ("a.avi", "avi")],
)
def test_camcorders_and_phones_files_are_read_whole(detector, tmp_path, name, container):
    write_clip(tmp_path / name, SCENES[:6], container=container)
    results = hf_iod.predict(detector, tmp_path / name, every=2)
    assert [(each["frame"], each["time"]) for each in results] == [(0, 0), (2, 0.2), (4, 0.4)]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "libx264"), ("a.avi", "mpeg4"), ("a.webm", "libvpx")]
)
def test_a_cut_file_gives_its_frames_and_then_an_error(detector, tmp_path, name, codec):
    start, size = write_clip(path := tmp_path / name, SCENES, codec)[4]
    assert len(frames(path)) == 20
    path.write_bytes(path.read_bytes()[: start + size // 2])
    *read, last = hf_iod.predict(detector, path)
    assert len(read) in (4, 5)
    assert "cut short" in last["error"]


def test_a_damaged_frame_loses_no_other(tmp_path, capsys):
    start, size = write_clip(path := tmp_path / "a.mp4", SCENES[:8])[2]
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes(size) + content[start + size :])
    assert [frame.index for frame in frames(path)] == [0, 1, 3, 4, 5, 6, 7]
    assert "1 of 8 frames are damaged" in capsys.readouterr().err


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_the_display_matrix_is_obeyed(tmp_path, degrees, mirrored):
    write_clip(
        path := tmp_path / "a.mp4",
        SCENES[:1],
        prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored),
    )
    expected = SCENES[0].rotate(degrees, expand=True)
    expected = ImageOps.mirror(expected) if mirrored else expected
    assert np.abs(np.asarray(frames(path)[0].image, int) - expected).mean() < 8


@pytest.mark.parametrize(("transfer", "white"), [(16, 148), (18, 191)])
def test_hdrs_reference_white_is_not_left_grey(tmp_path, transfer, white):
    def as_hdr(stream):
        context = stream.codec_context
        context.color_trc, context.color_primaries, context.colorspace = transfer, 9, 9

    picture = Image.new("RGB", (64, 64), (white,) * 3)
    picture.paste((30, 30, 30), (0, 0, 32, 64))
    write_clip(path := tmp_path / "a.mov", [picture], prepare=as_hdr)
    seen = np.asarray(frames(path)[0].image)
    assert seen[32, 48].min() > 210
    assert seen[32, 16].max() < 50


def test_a_video_gets_a_coco_file_and_no_glob_reads_its_drawing(detector, tmp_path):
    write_clip(tmp_path / "a.mp4", SCENES[:3])
    for _ in range(2):
        results = hf_iod.predict(detector, str(tmp_path / "*.mp4"), out=tmp_path, threshold=0.01)
    assert len(results) == 3
    assert sorted(path.name for path in tmp_path.glob("*.mp4")) == ["a.detections.mp4", "a.mp4"]
    content = json.loads((tmp_path / "detections.coco.json").read_text())
    assert [image["frame"] for image in content["images"]] == [0, 1, 2]
    assert len(content["annotations"]) == sum(len(each["detections"]) for each in results) > 0


def test_urls_as_people_paste_them(detector, tmp_path):
    write_clip(tmp_path / "a.mkv", SCENES[:3])
    SCENES[0].save(tmp_path / "a.png")

    def answer(handler):
        is_picture = handler.path == "/caf%C3%A9%20au%20lait.png"
        handler.begin("image/png" if is_picture else "video/x-matroska")
        handler.wfile.write((tmp_path / ("a.png" if is_picture else "a.mkv")).read_bytes())

    with server(answer) as url:
        secret = url.replace("://", "://me:hunter2@")
        sources = f"{url}/café au lait.png", f"{secret}/a.mkv", f"{url}/clip?id=1", "http://[::1"
        results = hf_iod.predict(detector, sources)
    assert [each.get("frame") for each in results] == [None, 0, 1, 2, 0, 1, 2, None]
    assert ["error" in each for each in results] == [False] * 7 + [True]
    assert "hunter2" not in str(results)


def test_a_download_that_trickles_is_given_up():
    def trickle(handler):
        handler.begin("image/png")
        for _ in range(100):
            handler.wfile.write(b"x")
            time.sleep(0.05)

    with server(trickle) as url, pytest.raises(DatasetError, match="within 1 seconds"):
        Download(f"{url}/a.png", timeout=1)()


def test_out_replaces_no_file_of_the_users_and_follows_no_link(detector, tmp_path):
    SCENES[0].save(tmp_path / "a.jpg")
    (out := tmp_path / "out").mkdir()
    (mine := tmp_path / "mine.txt").write_text("mine")
    shutil.copy(mine, out / "a.detections.jpg")
    (out / "detections.coco.json").symlink_to(mine)
    (out / "a-2.detections.jpg").symlink_to(tmp_path / "absent")
    for _ in range(2):
        hf_iod.predict(detector, tmp_path / "a.jpg", out=out)
    assert mine.read_text() == (out / "a.detections.jpg").read_text() == "mine"
    assert not (tmp_path / "absent").exists()
    written = sorted(p.name for p in out.glob("[!.]*") if not p.is_symlink())
    assert written == ["a-3.detections.jpg", "a.detections.jpg", "detections-2.coco.json"]


def test_a_full_disk_leaves_no_cut_file(detector, trained, tmp_path, monkeypatch):
    def write_half(path, content, **_):
        path.touch()
        raise OSError(28, "No space left on device")

    SCENES[0].save(tmp_path / "a.jpg")
    adapted = trained("dual-path")
    for name in ("write_text", "write_bytes"):
        monkeypatch.setattr(type(tmp_path), name, write_half)
    with pytest.raises(OSError, match="No space left"):
        hf_iod.predict(detector, tmp_path / "a.jpg", out=tmp_path / "out")
    with pytest.raises(OSError, match="No space left"):
        hf_iod.export(adapted, tmp_path / "peft", format="peft")
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        ".hf-iod-outputs",
        "a.detections.jpg",
        "a.jpg",
        "out",
    ]
