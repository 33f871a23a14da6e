import os
import shutil
import sys
import tomllib
import zipfile

from huggingface_hub import RepoCard

from tests.support.tools import ROOT, run

SPACE = ROOT / "space_app"


def test_the_spaces_wheel_is_this_source():
    [path] = SPACE.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        packed = {name: wheel.read(name) for name in wheel.namelist() if name.startswith("hf_iod/")}
    source = {
        p.relative_to(ROOT).as_posix(): p.read_bytes() for p in (ROOT / "hf_iod").rglob("*.py")
    }
    source |= {
        f"hf_iod/model_cards/{p.name}": p.read_bytes() for p in (ROOT / "model_cards").iterdir()
    }
    assert sorted({name for name, _ in packed.items() ^ source.items()}) == [], "run `make space`"


def test_the_space_asks_for_what_the_package_needs():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert (SPACE / "requirements.txt").read_text().splitlines()[1:] == needs
    settings = RepoCard.load(SPACE / "README.md").data
    assert (settings["python_version"], f"gradio>={settings['sdk_version']}" in needs) == (
        "3.11",
        True,
    )


def test_a_copy_of_the_folder_runs_from_its_wheel_with_teaching_off(trained, tmp_path):
    copy = shutil.copytree(SPACE, tmp_path / "space")
    program = "import app, hf_iod; print(hf_iod.__file__, [f.name for f in app.demo.fns.values()])"
    output = run(
        sys.executable, "-c", program, cwd=copy, env=os.environ | {"HF_IOD_MODEL": str(trained())}
    ).stdout
    assert not output.startswith(str(ROOT))
    assert output.endswith("['detect']\n")
