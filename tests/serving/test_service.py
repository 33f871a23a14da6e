"""The `serve` command, through its real clients."""

import base64
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import httpx
import pytest
from huggingface_hub import InferenceClient
from PIL import Image

import hf_iod
from hf_iod.serving.workers import Workers
from tests.support.media import server
from tests.support.tools import COMMAND, run

TOKEN = "a long secret"
CONFIG = """<View><Image name="picture" value="$photo"/>
<RectangleLabels name="boxes" toName="picture">
<Label value="Disc"/><Label value="square"/><Label value="pointy" predicted_values="star,triangle"/>
</RectangleLabels></View>"""


@contextmanager
def serving(model, *options, token=""):
    command = COMMAND, "serve", model, "--port", "0", *options
    env = os.environ | {"HF_IOD_TOKEN": token}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            yield re.search(r"http://\S+", process.stderr.readline())[0]
        finally:
            process.terminate()
            assert "Traceback" not in process.communicate(timeout=60)[1]


@pytest.fixture(scope="module")
def photo(shapes):
    return shapes / "test" / "test-0000.jpg"


@pytest.fixture(scope="module")
def studio(photo):
    """Stands in for Label Studio's file server, and records what it is asked for."""
    asked = []

    def answer(handler):
        asked.append((handler.path, handler.headers["Authorization"]))
        if handler.path == "/moved.jpg":
            return handler.begin("text/plain", 302, Location="/elsewhere.jpg")
        handler.begin("image/jpeg")
        handler.wfile.write(photo.read_bytes())

    with server(answer) as url:
        yield SimpleNamespace(url=url, asked=asked)


@pytest.fixture(scope="module")
def service(trained, tmp_path_factory, studio):
    folder = shutil.copytree(trained(), tmp_path_factory.mktemp("served") / "model")
    limits = "--max-body-mb", "1", "--max-queue", "6", "--label-studio", studio.url
    with (
        serving(folder, *limits, token=TOKEN) as url,
        httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60
        ) as client,
    ):
        yield SimpleNamespace(url=url, folder=folder, client=client)


def test_the_hubs_client_and_curl_get_what_predict_gives(service, photo):
    client = InferenceClient(model=service.url, token=TOKEN)
    for options in ({}, {"threshold": 0.02}):
        [expected] = hf_iod.predict(service.folder, photo, **options)
        found = client.object_detection(photo, **options)
        assert [each.label for each in found] == [each["label"] for each in expected["detections"]]
    best = expected["detections"][0]
    assert found[0].score == pytest.approx(best["score"], abs=1e-5)
    assert dict(found[0].box) == pytest.approx(best["box"], abs=0.51)
    curl = "curl", "-si", "--oauth2-bearer", TOKEN, "--data-binary", f"@{photo}"
    answer = run(*curl, f"{service.url}/?threshold=0.02").stdout
    assert "x-revision: task-" in answer
    assert len(json.loads(answer.splitlines()[-1])) == len(found)
    assert "/" in httpx.get(f"{service.url}/openapi.json").json()["paths"]


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({"content": b"no picture"}, 400, "not an image"),
        ({"content": b""}, 400, "not an image"),
        ({"content": b"{" * 9999}, 400, "not a JSON"),
        ({"json": {"inputs": "PHOTO"}}, 400, "reads no path"),
        ({"json": {"inputs": "STUDIO/a.jpg"}}, 400, "fetches no URL"),
        ({"json": {"inputs": "", "parameters": {"threshold": "high"}}}, 400, "threshold"),
        ({"json": {"inputs": "", "parameters": {"tile": 32}}}, 400, "no parameter"),
        ({"content": bytes(2 * 10**6)}, 413, "1 MB"),
        ({"content": iter([bytes(10**5)] * 12)}, 413, "1 MB"),
        ({"headers": {"Authorization": "Bearer wrong"}}, 401, "token"),
    ],
)
def test_a_bad_request_is_refused_with_its_reason(service, studio, photo, request_, status, words):
    if "json" in request_:
        text = json.dumps(request_["json"]).replace("PHOTO", str(photo))
        request_ = {"content": text.replace("STUDIO", studio.url)}
    before, answer = len(studio.asked), service.client.post("/", **request_)
    assert (answer.status_code, len(studio.asked)) == (status, before)
    assert words in answer.json()["error"]


def until(condition):
    assert any(condition() or time.sleep(0.1) for _ in range(600))


def test_a_full_queue_refuses_at_once_and_recovers(service, photo):
    def status():
        return service.client.post("/", content=photo.read_bytes()).status_code

    address = "127.0.0.1", int(service.url.rpartition(":")[2])
    head = (
        f"POST / HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9\r\n\r\n"
    )
    stalled = []
    while status() != 503 and len(stalled) < 50:
        stalled.append(socket.create_connection(address))
        stalled[-1].sendall(head.encode())
    assert 5 <= len(stalled) < 50
    assert service.client.get("/health").status_code == 200
    for each in stalled:
        each.close()
    until(lambda: status() == 200)


def test_label_studio_gets_boxes_from_its_own_address_alone(service, studio, photo):
    def post(route, **content):
        return httpx.post(f"{service.url}/label-studio/{route}", json=content, auth=("me", TOKEN))

    assert post("setup", access_token="abc123").json()["model_version"].startswith("task-")
    inline = f"data:image/jpeg;base64,{base64.b64encode(photo.read_bytes()).decode()}"
    other_name = studio.url.replace("127.0.0.1", "localhost")
    images = [
        "/data/upload/1/a.jpg",
        inline,
        f"{other_name}/b.jpg",
        "/moved.jpg",
        f"file://{photo}",
    ]
    tasks = [{"id": index, "data": {"photo": each}} for index, each in enumerate(images)]
    first, second, *refused = post("predict", tasks=tasks, label_config=CONFIG).json()["results"]
    assert (first == second, refused) == (True, [[]] * 3)
    assert studio.asked == [
        (path, "Token abc123") for path in ("/data/upload/1/a.jpg", "/moved.jpg")
    ]
    best, region = hf_iod.load(service.folder)(photo)[0], first["result"][0]
    assert region["value"]["x"] * 128 / 100 == pytest.approx(best["box"]["xmin"], abs=0.1)
    label = {"disc": "Disc", "square": "square"}.get(best["label"], "pointy")
    assert (region["from_name"], region["value"]["rectanglelabels"]) == ("boxes", [label])


def test_it_moves_to_a_new_revision_and_outlasts_a_broken_one(service, photo, tmp_path):
    def health():
        return httpx.get(f"{service.url}/health").json()

    def ask():
        answers = []
        while not done.is_set() and len(answers) < 5000:
            answer = service.client.post("/?threshold=0", content=photo.read_bytes())
            answers.append((answer.headers["X-Revision"], "star" in answer.text))
        return answers

    done = threading.Event()
    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(ask) for _ in range(2)]
        try:
            hf_iod.edit(service.folder, drop="star")
            until(lambda: health()["revision"] == "task-3")
            hf_iod.edit(copy := shutil.copytree(service.folder, tmp_path / "m"), revert="task-2")
            shutil.copy(copy / "config.json", service.folder)
            until(lambda: health()["behind"])
        finally:
            done.set()
    assert {each for client in clients for each in client.result()} == {
        ("task-2", True),
        ("task-3", False),
    }
    shutil.copytree(copy / "task-4", service.folder / "task-4")
    until(lambda: health() == {"status": "UP", "revision": "task-4", "behind": False})


@pytest.mark.slow
def test_a_pinned_revision_stays_and_no_other_hosts_name_is_answered(model, photo):
    with serving(model, "--revision", "task-1") as url:
        assert httpx.post(url, content=photo.read_bytes()).headers["X-Revision"] == "task-1"
        assert httpx.post(url, headers={"Host": "example.org"}).status_code == 403


def test_another_address_needs_a_token(trained, monkeypatch):
    monkeypatch.delenv("HF_IOD_TOKEN", raising=False)
    monkeypatch.setattr(socket, "socket", None)
    with pytest.raises(hf_iod.OptionError, match="HF_IOD_TOKEN"):
        hf_iod.serve(trained(), host="0.0.0.0")


def test_requests_that_wait_together_are_one_batch():
    class Model:
        def detect_prepared(self, images, options):
            started.set()
            free.wait(60)
            batches.append(len(images))
            return [each.number for each in images]

    started, free, batches, model = threading.Event(), threading.Event(), [], Model()
    images = [SimpleNamespace(number=number, shapes=[]) for number in range(7)]
    with closing(Workers(1, 4)) as workers:
        results = [workers.submit(model, None, images[0])]
        started.wait(60)
        results += [workers.submit(model, None, each) for each in images[1:]]
        free.set()
        assert [each.result(60) for each in results] == list(range(7))
    assert batches == [1, 4, 2]


def test_cvats_sdk_takes_the_function_and_its_shapes(trained, photo):
    import cvat_sdk.auto_annotation as cvat
    from cvat_sdk import models
    from cvat_sdk.auto_annotation import driver

    from hf_iod.serving.cvat import create

    function, uploaded = create(model=str(trained())), []
    names = ["star", "triangle", "square", "disc"]
    labels = [
        models.Label(id=10 + i, name=n, type="any", attributes=[], sublabels=[])
        for i, n in enumerate(names)
    ]
    media = SimpleNamespace(load_image=lambda: Image.open(photo))
    samples = [SimpleNamespace(frame_index=3, frame_name=photo.name, media=media)]
    api = SimpleNamespace(
        partial_update_annotations=lambda *_, **body: uploaded.extend(body.values())
    )
    client = SimpleNamespace(logger=driver.logging.getLogger(), tasks=SimpleNamespace(api=api))
    with pytest.MonkeyPatch.context() as patch:  # all that would come from a CVAT server
        patch.setattr(driver, "TaskDataset", lambda *_, **__: FakeTask(labels, samples))
        cvat.annotate_task(client, 1, function, conf_threshold=0.1)
    expected = hf_iod.load(trained())(photo, threshold=0.1)
    assert [(names[s.label_id - 10], s.frame, s.points) for s in uploaded[0].shapes] == [
        (each["label"], 3, list(each["box"].values())) for each in expected
    ]
    assert expected


class FakeTask:
    def __init__(self, labels, samples):
        self.labels, self.samples = labels, samples

    @contextmanager
    def iter_samples(self, **_):
        yield iter(self.samples)
