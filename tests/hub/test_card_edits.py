import shutil
import uuid

import pytest
from huggingface_hub import ModelCard

import hf_iod
from hf_iod.hub.card_edits import edits_in, with_edits
from hf_iod.hub.files import LOADER
from hf_iod.methods.auto import open_model
from tests.support.hub_server import Repo
from tests.support.tools import ROOT, snapshot

OLD = (
    "---\ntags:\n- a\nscore: 1\n---\n\n# Old\n\nOne.\n\n## Use\n\n- x\n- y\n\n## Results\n\nAP 1\n"
)
NEW = OLD.replace("score: 1", "score: 2").replace("Old", "New").replace("AP 1", "AP 2")
CODE = "```sh\n# a comment\n\n## Results\n```"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("One.", "One."),
        ("\n---\n", "\nlicense: mit\n---\n"),
        ("- a\n", "- a\n- mine\n"),
        ("One.", "Before.\n\nOne.\n\nAfter.\n\nAfter."),
        ("## Use", f"## Data\n\n{CODE}\n\n[ref]: a.html\n\n## Use"),
        ("\n---\n\n", "\n---\n\n![banner](b.png)\n\n"),
    ],
)
def test_an_edit_keeps_its_place_and_the_rest_is_refreshed(old, new):
    edited = OLD.replace(old, new).replace("\n", "\r\n")
    for _ in range(2):
        edited = with_edits(NEW, edits_in(edited.encode(), [OLD.encode(), NEW.encode()], "x"))
        assert edited == NEW.replace(old, new)


def test_a_new_title_an_added_item_and_a_reworded_paragraph():
    edited = OLD.replace("# Old", "# Mine").replace("- y", "- y\n- z").replace("AP 1", "AP one")
    card = with_edits(NEW, edits_in(edited.encode(), [OLD.encode()], "x"))
    assert card.endswith(
        "\n# Mine\n\nOne.\n\n## Use\n\n- x\n- y\n\n- z\n\n## Results\n\nAP one\n\nAP 2\n"
    )
    assert with_edits(NEW, edits_in(card.encode(), [NEW.encode()], "x")) == card


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.fixture
def repo_id():
    return f"me/{uuid.uuid4().hex[:12]}"


def test_edits_in_the_folder_and_on_the_hub_both_last(hub, model, repo_id):
    def published():
        return ModelCard(hub.repos[repo_id].files["README.md"].decode())

    def edit_on_the_hub(old, new):
        assert old in str(published())
        hub.repos[repo_id].commit({"README.md": str(published()).replace(old, new, 1).encode()})

    replace_in(model / "README.md", "## Use", "Lokal.\n\nKeep me.\n\n## Use")
    replace_in(model / "README.md", "library_name", "language: en\nlicense: mit\nlibrary_name")
    hf_iod.push(model, repo_id, revision="task-1")
    assert (published().data.license, "Lokal." in published().text) == ("mit", True)
    edit_on_the_hub("license: mit", "license: apache-2.0")
    edit_on_the_hub("## Classes", "From the Hub.\n\n## Classes")
    edit_on_the_hub("Keep me.", "Reworded.")
    replace_in(model / "README.md", "Lokal.", "Local.")
    hf_iod.edit(model, rename="disc=circle")
    assert all(part in (model / "README.md").read_text() for part in ("Local.", "disc to circle"))

    assert hf_iod.push(model, repo_id) == ["task-2", "task-3"]
    card = published()
    assert (card.data.license, card.data.language) == ("apache-2.0", "en")
    assert card.data.model_name == repo_id[3:]
    counts = {"Local.": 1, "Reworded.": 1, "From the Hub.": 1, "disc to circle": 1, "## Use": 1}
    counts |= {"Lokal.": 0, "Keep me.": 0, "Revision `task-1`": 0, "path/to": 0}
    assert {part: card.text.count(part) for part in counts} == counts

    head, tags = hub.repos[repo_id].head, dict(hub.repos[repo_id].tags)
    hf_iod.push(model, repo_id)
    open_model(repo_id).push_to_hub(repo_id)  # a copy with no edits takes none away
    assert hub.repos[repo_id].head == head
    replace_in(model / "README.md", "language: en\n", "")
    assert hf_iod.push(model, repo_id) == []
    assert (published().data.language, published().text) == (None, card.text)
    assert hub.repos[repo_id].tags == tags


def test_a_card_that_cannot_be_read_is_left_alone_and_stops_a_push(hub, model, repo_id):
    (model / "README.md").write_text(broken := "---\nlicense: [\n---\nMine")
    hf_iod.edit(model, rename="disc=circle")
    assert (model / "README.md").read_text() == broken
    with pytest.raises(hf_iod.ModelError, match="Cannot read the model card"):
        hf_iod.push(model, repo_id)
    assert repo_id not in hub.repos


def test_a_repo_of_the_first_release_keeps_its_edits_and_takes_a_task(
    hub, repo_id, tmp_path, monkeypatch
):
    monkeypatch.chdir(released := ROOT / "tests" / "released" / "format-1")
    hub.host("released/base", released / "base")
    model = shutil.copytree("dual-path", tmp_path / "model")
    repo = hub.repos[repo_id] = Repo(private=True)
    cards = {"task-2/README.md": OLD.encode(), "README.md": f"{OLD}\nThanks to Ann.\n".encode()}
    repo.commit(snapshot(model) | cards)
    repo.tags["task-2"] = tagged = repo.head
    hf_iod.push(model, first := f"{repo_id}-first", revision="task-1", base="released/base")
    repo.commits = {hub.repos[first].head: hub.repos[first].files} | repo.commits
    hf_iod.edit(model, rename="disc=circle")
    assert (model / LOADER).is_file()

    assert hf_iod.push(model, repo_id, base="released/base") == ["task-1", "task-3"]
    card = repo.files["README.md"].decode()
    assert ("Thanks to Ann." in card, "AP 1" in card, LOADER in repo.files) == (True, False, True)
    assert repo.tags["task-2"] == tagged
    assert "circle" in hf_iod.info(repo_id)["classes"]
