"""`load` and `predict`, on every kind of source."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageSequence

import hf_iod
from hf_iod import DatasetError, OptionError
from hf_iod.data.reading import read_corpus
from hf_iod.media import downloads
from tests.support.tools import COMMAND, QUICK, run


@pytest.fixture(scope="module")
def url(shapes):
    handler = partial(SimpleHTTPRequestHandler, directory=shapes / "test")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_every_form_of_an_image_gives_the_same_detections(detector, trained, paths, url):
    [expected] = (each["detections"] for each in hf_iod.predict(trained(), paths[0], threshold=0.2))
    image = Image.open(paths[0])
    forms = [paths[0], str(paths[0]), f"{url}/{paths[0].name}", image, np.asarray(image)]
    assert expected
    assert [detector(form) for form in forms] == [expected] * 5
    for model in (detector, detector.model):
        results = hf_iod.predict(model, forms[1:], np.stack([image, image]), threshold=0.2)
        assert [each["detections"] for each in results] == [expected] * 6


def test_options_hold_for_one_call(detector, trained, paths):
    every = detector(paths[0], threshold=0)
    assert detector(paths[0]) == [each for each in every if each["score"] > 0.2]
    stars = detector(paths[0], threshold=0, classes="star")
    assert stars == [each for each in every if each["label"] == "star"] != []
    assert hf_iod.load(trained(), revision="task-1").classes == ["disc", "square"]


@pytest.mark.parametrize(
    ("image", "options", "error", "message"),
    [
        (np.zeros((9, 9, 3)), {}, DatasetError, "float64"),
        (np.zeros((3, 9, 9), "uint8"), {}, DatasetError, r"\[3, 9, 9\]"),
        (np.zeros((0, 9, 3), "uint8"), {}, DatasetError, "1 pixel"),
        (None, {}, DatasetError, "NoneType"),
        ("clip.mp4", {}, DatasetError, "predict"),
        ("a.jpg", {"classes": "stars"}, OptionError, "'star'"),
        ("a.jpg", {"revision": "task-1"}, OptionError, "hf_iod.load"),
        ("a.jpg", {"tile": 3}, OptionError, "from 32"),
    ],
)
def test_mistakes_are_named(detector, image, options, error, message):
    with pytest.raises(error, match=message):
        detector(image, **options)


def test_a_bad_url_is_one_error_among_results(detector, paths, url, monkeypatch):
    missing, good = hf_iod.predict(detector, f"{url}/none.jpg", paths[0])
    assert "404" in missing["error"]
    assert "error" not in good
    monkeypatch.setattr(downloads, "MAX_DOWNLOAD_BYTES", 10)
    with pytest.raises(DatasetError, match="over the limit"):
        detector(f"{url}/{paths[0].name}")


def test_a_glob_takes_images_and_a_real_name_is_no_pattern(detector, shapes, paths, tmp_path):
    found = hf_iod.predict(detector, str(shapes / "te*" / "*"))
    assert [each["image"] for each in found] == list(map(str, paths))
    (odd := tmp_path / "[a].jpg").write_bytes(paths[0].read_bytes())
    assert hf_iod.predict(detector, odd)[0]["image"] == str(odd)
    with pytest.raises(DatasetError, match="No file matches"):
        hf_iod.predict(detector, str(tmp_path / "*.png"))


def test_threads_share_a_detector(experts, paths):
    detector = hf_iod.load(experts, threshold=0.05, unknown=True)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(detector, paths)) == list(map(detector, paths))


def test_many_pictures_give_in_order_what_each_gives_alone(experts, paths):
    detector, images = hf_iod.load(experts, threshold=0.05, tile=200), map(Image.open, paths)
    sizes = [(90, 90), (128, 70), (300, 200), (70, 128), (300, 200), (300, 200), (90, 90), (90, 90)]
    pictures = [image.resize(size) for size, image in zip(sizes, images, strict=False)]
    results = hf_iod.predict(detector, pictures)
    assert ["tiles" in each for each in results] == [size == (300, 200) for size in sizes]
    assert [each["detections"] for each in results] == list(map(detector, pictures))


def test_a_cpu_starts_on_the_next_picture_before_one_is_done(trained, paths, monkeypatch):
    detector, both = hf_iod.load(trained(), device="cpu"), threading.Barrier(2, timeout=60)
    met = []
    detector(paths[0])
    detector.model.detector.backbone.register_forward_hook(lambda *_: met.append(both.wait()))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    hf_iod.predict(detector, paths[:2])
    assert sorted(met) == [0, 1]


def test_a_detectors_first_pictures_run_where_ctrl_c_reaches_them(trained, paths):
    detector, threads = hf_iod.load(trained(), device="cpu"), []
    backbone = detector.model.detector.backbone
    backbone.register_forward_hook(lambda *_: threads.append(threading.current_thread()))
    hf_iod.predict(detector, paths[:3])
    assert threads[0] is threading.current_thread()


def test_each_frame_of_a_pil_iterator_is_its_own_picture(detector, paths, tmp_path):
    pages = [Image.open(path) for path in paths[:3]]
    pages[0].save(path := tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    with Image.open(path) as file:
        results = hf_iod.predict(detector, ImageSequence.Iterator(file), threshold=0)
    assert [each["detections"] for each in results] == [detector(p, threshold=0) for p in pages]


def test_a_pil_image_keeps_its_exif_orientation(detector, paths, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(paths[0]).resize((128, 80)).save(path := tmp_path / "turned.jpg", exif=exif)
    by_path, opened = hf_iod.predict(detector, path, Image.open(path), threshold=0)
    assert opened["detections"] == by_path["detections"]


def test_an_unreadable_pil_image_is_one_error_among_results(detector, paths, tmp_path):
    (cut := tmp_path / "cut.jpg").write_bytes(paths[0].read_bytes()[:900])
    with Image.open(paths[0]) as closed:
        pass
    results = hf_iod.predict(detector, Image.open(cut), closed, paths[0], out=tmp_path / "out")
    assert "image-1: unreadable PIL image (image file is truncated" in results[0]["error"]
    assert ["error" in each for each in results] == [True, True, False]
    with pytest.raises(DatasetError, match="unreadable PIL image"):
        detector(Image.open(cut))


def test_unknown_objects_can_be_shown_alone(detector, paths):
    found = detector(paths[0], threshold=0, unknown=True, classes="unknown")
    assert {each["label"] for each in found} == {"unknown"}


def write_video(path, images, rotation=0, pixel_aspect=1):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", Fraction(5), {"crf": "5"})
        stream.codec_context.width, stream.codec_context.height = images[0].size
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        stream.set_display_rotation(rotation)
        for image in [*images, None]:
            container.mux(stream.encode(image and av.VideoFrame.from_image(image)))
    return path


@pytest.mark.parametrize("rotation", [0, 90])
def test_a_video_gives_detections_by_frame_and_a_drawn_copy(detector, paths, tmp_path, rotation):
    images = [Image.open(path).resize((128, 112)) for path in paths[:6]]
    stored = [image.rotate(-rotation, expand=True) for image in images]
    video = write_video(tmp_path / "clip.mp4", stored, rotation, pixel_aspect=2)
    results = hf_iod.predict(detector, video, out=tmp_path / "out", threshold=0.05)
    assert [(each["frame"], each["time"]) for each in results] == [(i, i / 5) for i in range(6)]
    for result, image in zip(results, images, strict=True):
        box = pytest.approx(detector(image, threshold=0.05)[0]["box"], abs=6)
        assert any(each["box"] == box for each in result["detections"])
    with av.open(str(tmp_path / "out" / "clip.detections.mp4")) as container:
        frames = list(container.decode(video=0))
        assert container.streams.video[0].sample_aspect_ratio == (0.5 if rotation else 2)
    assert [(f.width, f.height, round(f.time, 2)) for f in frames] == [
        (128, 112, i / 5) for i in range(6)
    ]


@pytest.mark.parametrize("content", ["no video", "ffconcat version 1.0\nfile clip.mp4\n"])
def test_a_file_that_is_no_video_is_an_error(detector, paths, tmp_path, content):
    write_video(tmp_path / "clip.mp4", [Image.open(paths[0])])
    (tmp_path / "other.mp4").write_text(content)
    assert "unreadable video" in hf_iod.predict(detector, tmp_path / "other.mp4")[0]["error"]


@pytest.mark.parametrize("labels", ["coco", "yolo", "voc"])
def test_written_labels_travel_and_read_back(detector, base, paths, tmp_path, labels):
    exif = Image.Exif()
    exif[274] = 6
    Image.open(paths[0]).resize((100, 128)).save(turned := tmp_path / paths[1].name, exif=exif)
    given = [*paths[:4], turned, np.asarray(Image.open(paths[5])), Image.new("RGB", (40, 40))]
    results = hf_iod.predict(detector, given, out=tmp_path / "out", labels=labels)
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    turned.unlink()
    corpus = read_corpus(moved)
    samples = [sample for split in corpus.splits.values() for sample in split]
    read = sorted((box.name, *box.xyxy) for sample in samples for box in sample.boxes)
    found = sorted((d["label"], *d["box"].values()) for r in results for d in r["detections"])
    assert len(samples) == 7
    assert [row[0] for row in read] == [row[0] for row in found] != []
    assert all(any(row == pytest.approx(other, abs=0.6) for other in read) for row in found)
    assert paths[0].read_bytes() in [sample.image.read_bytes() for sample in samples]
    with pytest.raises(DatasetError, match="nobody has edited"):
        hf_iod.score(results[:1], moved)
    with pytest.raises(OptionError, match="new or empty"):
        hf_iod.predict(detector, paths, out=moved, labels=labels)
    assert hf_iod.learn(moved, tmp_path / "model", base=base, image_size=96, **QUICK["append-only"])
    label_file = max(moved.rglob("*.[jtx][sxm][otl]*"), key=lambda path: path.stat().st_size)
    label_file.write_text(label_file.read_text() + "\n")
    assert not read_corpus(moved).is_predicted


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("predict MODEL nowhere.jpg", 2),
        ("predict nowhere DATA", 2),
        ("predict MODEL DATA --classes stars", 2),
        ("learn DATA new --classes stars", 2),
        ("learn nowhere new", 2),
        ("evaluate MODEL nowhere", 2),
        ("analyze MODEL nowhere --out new", 2),
        ("benchmark nowhere --tasks 2-2 --out new", 2),
        ("export MODEL a.onnx --revision task-9", 2),
        ("info MODEL", 0),
    ],
)
def test_mistakes_and_info_need_no_pytorch(trained, shapes, tmp_path, words, status):
    words = [{"MODEL": trained(), "DATA": shapes}.get(word, word) for word in words.split()]
    result = run(sys.executable, "-X", "importtime", COMMAND, *words, cwd=tmp_path, check=False)
    assert result.returncode == status
    assert "torch" not in {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
