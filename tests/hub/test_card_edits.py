import shutil
import uuid

import pytest
from huggingface_hub import ModelCard

import hf_iod
from hf_iod.hub.card_edits import END, START, CardEdits, edits_in, with_edits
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
        (END, f"{END}\n\n## Data\n\n{CODE}\n\nOne.\n\nOne."),
        (START, f"![banner](b.png)\n\n{START}"),
    ],
)
def test_what_is_outside_the_block_stays_and_the_block_is_rewritten(old, new):
    edited = with_edits(OLD, CardEdits()).replace(old, new).replace("\n", "\r\n")
    for _ in range(2):
        edited = with_edits(NEW, edits_in(edited.encode(), [OLD.encode(), NEW.encode()], "x"))
        assert edited == with_edits(NEW, CardEdits()).replace(old, new)


@pytest.mark.parametrize("card", [OLD, with_edits(OLD, CardEdits())])
def test_a_change_inside_the_block_or_in_a_card_with_none_moves_after_it(card):
    edited = card.replace("AP 1", f"AP one\n\n{CODE}")
    card = with_edits(NEW, edits_in(edited.encode(), [OLD.encode()], "x"))
    assert card.endswith(f"AP 2\n\n{END}\n\nAP one\n\n{CODE}\n")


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
    replace_in(model / "README.md", "Lokal.", "Lokal.\n\nLocal.")
    hf_iod.edit(model, rename="disc=circle")
    assert all(part in (model / "README.md").read_text() for part in ("Local.", "disc to circle"))

    assert hf_iod.push(model, repo_id) == ["task-2", "task-3"]
    card = published()
    assert (card.data.license, card.data.language) == ("apache-2.0", "en")
    assert card.data.model_name == repo_id[3:]
    counts = {"Local.": 1, "From the Hub.": 1, "disc to circle": 1, "## Use": 1}
    counts |= {"Lokal.": 1, "Keep me.": 1, "Revision `task-1`": 0, "path/to": 0}
    assert {part: card.text.count(part) for part in counts} == counts

    head, tags = hub.repos[repo_id].head, dict(hub.repos[repo_id].tags)
    hf_iod.push(model, repo_id)
    open_model(repo_id).push_to_hub(repo_id)  # a copy with no edits takes none away
    assert hub.repos[repo_id].head == head
    replace_in(model / "README.md", "language: en\n", "language: en\nviewer: false\n")
    assert hf_iod.push(model, repo_id) == []
    assert (published().data["viewer"], published().text) == (False, card.text)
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
