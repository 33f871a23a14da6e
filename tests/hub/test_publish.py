import getpass
import os
import shutil
import sys
import uuid

import pytest
from transformers import AutoModelForObjectDetection, pipeline

import hf_iod
from hf_iod.methods import METHODS
from hf_iod.methods.auto import open_model
from tests.support.bases import SIZE
from tests.support.hub_server import TOKEN
from tests.support.tools import FIRST, QUICK, SECOND, learn, run


@pytest.fixture
def repo_id():
    return f"me/{uuid.uuid4().hex[:12]}"


@pytest.mark.parametrize("method", METHODS)
def test_each_task_is_a_commit_with_a_tag(hub, trained, shapes, repo_id, method):
    assert open_model(trained(method)).push_to_hub(repo_id) == ["task-1", "task-2"]
    repo, image = hub.repos[repo_id], str(shapes / "test" / "test-0000.jpg")
    assert repo.private
    assert list(repo.tags.values()) == list(repo.commits)[1:]
    assert "task-2/weights.safetensors" not in repo.commits[repo.tags["task-1"]]
    for revision in ("task-1", None):
        remote, local = (
            pipeline("object-detection", model=m, revision=revision)
            for m in (repo_id, str(trained(method)))
        )
        assert remote(image, threshold=0.01) == local(image, threshold=0.01) != []
    secrets = [
        TOKEN,
        str(trained(method).parents[1]),
        str(shapes),
        os.getcwd(),
        f"/{getpass.getuser()}",
    ]
    assert not any(
        secret.encode() in data for data in repo.commits[repo.head].values() for secret in secrets
    )
    with pytest.raises(hf_iod.ModelError, match="task-1, task-2"):
        open_model(repo_id, "task-9")


def test_pushing_again_sends_only_what_is_new(hub, model, repo_id):
    assert hf_iod.push(model, repo_id, revision="task-1", public=True) == ["task-1"]
    first = hub.repos[repo_id].head
    assert hf_iod.push(model, repo_id) == ["task-2"]
    assert hf_iod.push(model, repo_id) == hf_iod.push(model, repo_id, revision="task-1") == []
    assert (len(hub.repos[repo_id].commits), hub.repos[repo_id].tags["task-1"]) == (3, first)
    assert not hub.repos[repo_id].private


@pytest.mark.parametrize("call", ["/preupload/", "/objects/batch", "/commit/", "/tag/"])
@pytest.mark.parametrize("nth", [1, 2])
def test_an_interrupted_push_can_be_repeated(hub, model, repo_id, call, nth):
    hub.requests.clear()
    hub.fail = lambda method, path: call in path and sum(call in p for _, p in hub.requests) == nth
    with pytest.raises(hf_iod.ModelError, match="Push again"):
        hf_iod.push(model, repo_id)
    hf_iod.push(model, repo_id)
    repo = hub.repos[repo_id]
    assert repo.tags == dict(zip(["task-1", "task-2"], list(repo.commits)[1:], strict=True))


def test_a_tag_that_holds_something_else_is_never_moved(hub, model, trained, repo_id):
    hf_iod.push(trained("dual-path"), repo_id, revision="task-1")
    before = dict(hub.repos[repo_id].tags), hub.repos[repo_id].head
    with pytest.raises(hf_iod.ModelError, match=r"task-1 .* already holds something else"):
        hf_iod.push(model, repo_id)
    assert (hub.repos[repo_id].tags, hub.repos[repo_id].head) == before


def test_a_repo_with_another_model_is_not_overwritten(hub, model, base):
    head = hub.repos[base].head
    with pytest.raises(hf_iod.ModelError, match="not an hf-iod model"):
        hf_iod.push(model, base)
    assert hub.repos[base].head == head


def test_a_refused_token(hub, model, repo_id, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(hf_iod.ModelError, match="hf auth login") as caught:
        hf_iod.push(model, repo_id)
    assert "hf_wrong" not in str(caught.value)
    assert repo_id not in hub.repos


def test_a_local_base_is_refused_and_the_remedy_works(
    hub, shapes, base, base_of, repo_id, tmp_path
):
    local = shutil.copytree(base_of("detr"), tmp_path / "base")
    with pytest.raises(hf_iod.ModelError, match="only on this disk"):
        learn(shapes, tmp_path / "model", local, push_to_hub=repo_id)
    assert not (tmp_path / "model").exists()
    learn(shapes, tmp_path / "model", local)
    with pytest.raises(hf_iod.ModelError, match="--base USER/NAME"):
        hf_iod.push(tmp_path / "model", repo_id)
    hf_iod.push(tmp_path / "model", repo_id, base=base)
    assert open_model(repo_id).history.manifest.base.id == base
    assert not any(
        str(tmp_path).encode() in data
        for data in hub.repos[repo_id].commits[hub.repos[repo_id].head].values()
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_stranger_goes_on_and_gets_what_the_author_got(
    trained, shapes, repo_id, tmp_path, method
):
    hf_iod.push(trained(method), repo_id)
    hf_iod.learn(
        shapes, tmp_path, from_=repo_id, revision="task-1", classes=SECOND, **QUICK[method]
    )
    assert open_model(tmp_path).history.weights == open_model(trained(method)).history.weights


def test_learn_and_benchmark_publish(hub, shapes, base, repo_id, tmp_path):
    learn(shapes, tmp_path / "model", base, classes=FIRST, push_to_hub=repo_id)
    hf_iod.benchmark(
        shapes,
        out=tmp_path / "run",
        tasks="2-2",
        base=base,
        image_size=SIZE,
        push_to_hub=f"{repo_id}-b",
        **QUICK["append-only"],
    )
    assert (list(hub.repos[repo_id].tags), list(hub.repos[f"{repo_id}-b"].tags)) == (
        ["task-1"],
        ["task-1", "task-2"],
    )


@pytest.mark.slow
def test_offline_once_cached(hub, model, shapes, repo_id):
    hf_iod.push(model, repo_id)
    pipeline("object-detection", model=repo_id, revision="task-1")
    AutoModelForObjectDetection.from_pretrained(repo_id)
    program = f"""
import hf_iod, transformers
from hf_iod.webapp.examples import Examples
assert Examples("{repo_id}", []).pictures
detect = transformers.pipeline("object-detection", model="{repo_id}", revision="task-1")
print(len(detect.model.config.id2label), len(hf_iod.predict("{repo_id}", "{shapes}/test")))
try:
    hf_iod.learn("{shapes}", "{model}-new", base="never/cached")
except hf_iod.ModelError as error:
    print(error)
"""
    hub.requests.clear()
    output = run(sys.executable, "-c", program, env=os.environ | {"HF_HUB_OFFLINE": "1"}).stdout
    assert output.startswith("2 13\nThe base 'never/cached'")
    assert hub.requests == []
