"""Every test talks to a Hub on loopback, unless it runs a process with `real_hub_env`."""

import hashlib
import json
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from tests.support.hub_server import TOKEN, Hub

# A worker of pytest-xdist inherits the changed environment, so the first process saves its own.
_SAVED_ENV = os.environ.setdefault("HF_IOD_TESTS_ENV", json.dumps(dict(os.environ)))
_REAL_ENV, _HUB, _HOME = (
    json.loads(_SAVED_ENV),
    Hub(),
    tempfile.TemporaryDirectory(prefix="hf-iod-tests-"),
)
# huggingface_hub reads these when it is imported.
os.environ.update(HF_ENDPOINT=_HUB.url, HF_HOME=_HOME.name, HF_TOKEN=TOKEN, HF_HUB_DISABLE_XET="1")
os.environ.update(OMP_NUM_THREADS="1", HF_HUB_DISABLE_TELEMETRY="1")
for _name in ("HF_HUB_CACHE", "HF_ASSETS_CACHE", "HF_HUB_OFFLINE"):
    os.environ.pop(_name, None)

import hf_iod  # noqa: E402
from hf_iod.data.shapes import write_shapes  # noqa: E402
from tests.support import bases, tools  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_hub_env():
    return _REAL_ENV


@pytest.fixture
def hub():
    yield _HUB
    _HUB.fail = lambda method, path: False


@pytest.fixture(scope="session")
def base_of(pytestconfig):
    """A small base of a family. Training takes seconds, so pytest's cache keeps them."""
    recipe = hashlib.sha256(Path(bases.__file__).read_bytes()).hexdigest()[:8]
    home = pytestconfig.cache.mkdir(f"bases-{recipe}")

    def base(kind):
        with FileLock(home / f"{kind}.lock"):  # several processes run the tests
            if not (home / kind / "model.safetensors").exists():
                bases.pretrain(kind, home / kind)
        return home / kind

    return base


@pytest.fixture(scope="session")
def base(base_of):
    """The small DETR, by its id on the loopback Hub."""
    _HUB.host("small/detr", base_of("detr"))
    return "small/detr"


@pytest.fixture(scope="session")
def second_look(tmp_path_factory):
    _HUB.host("facebook/dinov2-small", bases.tiny_dinov2(tmp_path_factory.mktemp("dinov2")))
    return "facebook/dinov2-small"


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    sizes = {"train": 49, "test": 13}  # neither divides between two processes
    return write_shapes(tmp_path_factory.mktemp("shapes"), sizes, size_wh=(128, 128), most=1)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, shapes, base):
    """A folder with two tasks of a method. Tests must not change it."""

    @cache
    def folder_of(method="append-only"):
        folder = tmp_path_factory.mktemp("trained") / "model"
        tools.learn_two_tasks(shapes, folder, base, method)
        return folder

    return folder_of


@pytest.fixture(scope="session")
def experts(tmp_path_factory, shapes, base, second_look):
    """A folder with two experts. Tests must not change it."""
    folder, options = tmp_path_factory.mktemp("experts") / "model", {"second_look": second_look}
    tools.learn_two_tasks(shapes, folder, base, **tools.EXPERT | options | {"max_steps": 60})
    return folder


@pytest.fixture(scope="session")
def student_options(tmp_path_factory):
    return {"backbone": bases.tiny_timm(tmp_path_factory.mktemp("timm")), "max_steps": 80}


@pytest.fixture(scope="session")
def student(tmp_path_factory, shapes, trained, student_options):
    """Distilled from the append-only model, with no labels. Tests must not change it."""
    folder = tmp_path_factory.mktemp("student") / "model"
    hf_iod.distill(trained(), str(shapes / "train" / "*.jpg"), out=folder, **student_options)
    return folder


@pytest.fixture
def model(trained, tmp_path):
    """A copy of the append-only model, to do anything with."""
    return shutil.copytree(trained(), tmp_path / "model")
