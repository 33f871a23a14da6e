import os
import shutil
import sys
import tomllib
import zipfile

from huggingface_hub import RepoCard

from tests.support.tools import ROOT, run

SPACE = ROOT / "space_app"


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
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", copy, ROOT)
    with zipfile.ZipFile(next(copy.glob("*.whl"))) as wheel:
        assert {"hf_iod_command.py", "hf_iod/display/error_report.html"} < set(wheel.namelist())
    program = "import app, hf_iod; print(hf_iod.__file__, [f.name for f in app.demo.fns.values()])"
    output = run(
        sys.executable, "-c", program, cwd=copy, env=os.environ | {"HF_IOD_MODEL": str(trained())}
    ).stdout
    assert not output.startswith(str(ROOT))
    assert output.endswith("['detect']\n")
