import os
import socket
import subprocess
import sys
import tomllib
import zipfile

import pytest
from gradio_client import Client, handle_file
from huggingface_hub import RepoCard

import hf_iod
from tests.support.hub_server import Repo
from tests.support.tools import ROOT, run

SPACE = ROOT / "space_app"


@pytest.fixture(scope="module")
def model_id(trained):
    hf_iod.push(trained(), "me/shown")
    return "me/shown"


def test_the_space_asks_for_what_the_package_needs():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert (SPACE / "requirements.txt").read_text().splitlines()[1:] == needs


@pytest.mark.slow
def test_the_requirements_resolve_beside_what_a_space_adds(hub, tmp_path):
    hf_iod.push_space("me/resolved")
    files = hub.repos["spaces/me/resolved"].files
    settings = RepoCard(files["README.md"].decode()).data
    added = f"gradio[oauth,mcp]=={settings['sdk_version']}\n"
    (tmp_path / "all.txt").write_bytes(files["requirements.txt"] + added.encode())
    target = ["--python-version", settings["python_version"], "--python-platform", "linux"]
    pins = run(sys.executable, "-m", "uv", "pip", "compile", *target, tmp_path / "all.txt").stdout
    assert "\nmcp==" in pins


@pytest.mark.slow
def test_an_installed_copy_uploads_a_space_that_starts(hub, model_id, shapes, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(installed := tmp_path / "installed")
    command = "import hf_iod_command; hf_iod_command.main()"
    arguments = ["push-space", "me/demo", "--model", model_id]
    pushed = run(sys.executable, "-c", command, *arguments, cwd=installed)
    assert pushed.stdout == f"Pushed {hub.url}/spaces/me/demo\n"
    assert "HF_TOKEN" in pushed.stderr  # the model is private
    repo, space = hub.repos["spaces/me/demo"], tmp_path / "space"
    assert repo.private
    assert "hf_iod/space_app/app.py" in repo.files  # which a checkout lacks
    assert not [name for name in repo.files if name.endswith(".pyc")]
    for name, content in repo.files.items():
        (space / name).parent.mkdir(parents=True, exist_ok=True)
        (space / name).write_bytes(content)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = os.environ | {"GRADIO_SERVER_PORT": str(port), "PYTHONUNBUFFERED": "1"}
    env["TMPDIR"] = str(tmp_path)
    with subprocess.Popen(
        [sys.executable, "app.py"], cwd=space, env=env, stdout=subprocess.PIPE, text=True
    ) as app:
        try:
            assert any("Running on" in line for line in app.stdout)
            client = Client(f"http://127.0.0.1:{port}", verbose=False, analytics_enabled=False)
            image = handle_file(shapes / "train" / "train-0000.jpg")
            tables = client.predict(image, "task-1", "nothing", 0.1, False, api_name="/detect")[1]
        finally:
            app.kill()
    assert "disc" in tables
    assert "Teaching is off" in str(client.config)


def test_pushing_again_replaces_the_code_and_keeps_the_rest(hub, model_id):
    hf_iod.push_space("me/again", public=True)
    repo = hub.repos["spaces/me/again"]
    card = repo.files["README.md"].replace(b"title: hf-iod", b"title: Mine") + b"My words"
    card = card.replace(b"sdk_version: 6", b"sdk_version: 5")
    stale = {"hf_iod/gone.py": b"", "hf_iod-0.2.0-py3-none-any.whl": b""}
    repo.commit({"README.md": card, "notes.txt": b"mine", **stale})
    hf_iod.push_space("me/again", model=model_id)
    card = RepoCard(repo.files["README.md"].decode())
    assert (card.data["title"], card.data["models"]) == ("Mine", [model_id])
    assert card.data["sdk_version"] == RepoCard.load(SPACE / "README.md").data["sdk_version"]
    assert card.text.endswith("My words")
    assert {"notes.txt", "hf_iod/model_cards/template.md"} <= repo.files.keys()
    assert not (stale.keys() & repo.files.keys() or repo.private)


def test_a_free_account_is_told_what_it_can_have_and_a_private_space_is_named(hub, capsys):
    hub.is_free = True
    try:
        with pytest.raises(hf_iod.ModelError, match=r"paid plan.*--hardware zero-a10g"):
            hf_iod.push_space("me/free")
        hf_iod.push_space("me/free", hardware="zero-a10g")
    finally:
        hub.is_free = False
    hf_iod.push_space("me/free", public=True)
    assert "is private" in capsys.readouterr().err


def test_what_push_space_refuses(hub, trained):
    with pytest.raises(hf_iod.OptionError, match="Publish it first"):
        hf_iod.push_space("me/refused", model=str(trained()))
    with pytest.raises(hf_iod.ModelError, match="me/absent"):
        hf_iod.push_space("me/refused", model="me/absent")
    assert "spaces/me/refused" not in hub.repos
    repo = hub.repos["spaces/me/refused"] = Repo(private=False)
    head = repo.commit({"app.py": b"print('mine')"})
    with pytest.raises(hf_iod.ModelError, match="another app"):
        hf_iod.push_space("me/refused")
    assert repo.head == head
