import re
import shutil
from dataclasses import replace

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import hf_iod
from hf_iod.hub.cards import render_card
from hf_iod.hub.loading import read_manifest
from hf_iod.methods import METHODS
from tests.support.tools import ROOT


@pytest.mark.parametrize("method", METHODS)
def test_the_card_is_written_from_the_run(trained, base, method):
    card, task = (
        ModelCard.load(trained(method) / "README.md"),
        read_manifest(trained(method)).tasks[-1],
    )
    assert (card.data.base_model, card.data.pipeline_tag) == (base, "object-detection")
    assert card.data.eval_results[0].metric_value == round(task.metrics["map50"], 2)
    star = f"{task.metrics['per_class']['star']:.1f} (3 objects, 13 images)"
    for part in (
        f"| star | task-2 | {star} | {star} |",
        "| task-1 | added disc, square |",
        "Forgetting: ",
        "`seed` | 0",
        "### Limits",
        "bibtex",
    ):
        assert part in card.text
    assert "triangle" not in (trained(method) / "task-1" / "README.md").read_text()


def test_without_the_old_data_forgetting_is_not_claimed(trained):
    manifest = read_manifest(trained())
    manifest.tasks[1].dataset = "another"
    del manifest.tasks[1].metrics["per_class"]["disc"]
    card = render_card(manifest, None)
    then = manifest.tasks[0].metrics["per_class"]["disc"]
    assert f"| disc | task-1 | {then:.1f} (4 objects, 13 images) | not measured |" in card
    assert "Forgetting was not measured" in card


@pytest.mark.parametrize(
    "name",
    [
        "<b>x</b>|y",
        "*a* _b_ `c` [d](e)",
        "{{ 1 + 1 }} &amp; \\",
        "stop_sign 猫",
        "a\\|b ~~c~~ $d$ # e",
    ],
)
def test_a_name_stays_text(trained, name):
    manifest = read_manifest(trained())
    manifest.tasks[0].classes[0] = name
    manifest.tasks[0].framings[name] = manifest.base_framing
    tokens = (
        MarkdownIt("commonmark").enable("table").parse(ModelCard(render_card(manifest, None)).text)
    )
    cells = [
        [(c.type, c.content) for c in token.children] for token in tokens if token.type == "inline"
    ]
    assert [("text", name)] in cells


def test_the_usage_snippet_runs(hub, model, shapes, tmp_path, monkeypatch, capsys):
    hf_iod.push(model, "me/card")
    card = hub.repos["me/card"].commits[hub.repos["me/card"].tags["task-1"]]["README.md"].decode()
    shutil.copy(shapes / "train" / "train-0000.jpg", tmp_path / "picture.jpg")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    assert "'label': 'disc'" in capsys.readouterr().out


def test_the_source_is_readable_and_names_the_repo(trained):
    manifest = read_manifest(trained())
    manifest.tasks[0].classes[0] = name = "st.john's_wort/R&D"
    manifest.tasks[0].framings[name] = manifest.base_framing
    card = render_card(manifest, "me/fish.v2")
    assert "&#" not in card
    assert "\n# me/fish.v2\n" in card
    assert "| st.john's_wort/R&D | task-1 |" in card
    assert ModelCard(card).data.model_name == "fish.v2"


@pytest.mark.parametrize(
    ("model", "revision", "settings", "has_lora"),
    [
        ("format-2/append-only", None, {}, False),
        ("format-1/append-only", "task-1", {}, False),
        ("format-1/append-only", "task-2", {}, True),
        ("format-2/dual-path", None, {}, True),
        ("format-2/dual-path", None, {"lora": False}, False),
        ("format-2/real-ow", None, {}, True),
        ("format-2/finetune", None, {}, True),
    ],
)
def test_only_a_model_with_lora_claims_an_adapter(model, revision, settings, has_lora):
    manifest = read_manifest(ROOT / "tests" / "released" / model).until(revision)
    manifest.base = replace(manifest.base, id="small/detr", commit="0" * 40)
    manifest.settings |= settings
    card = ModelCard(render_card(manifest, "me/x"))
    assert (card.data.get("base_model_relation") == "adapter") == has_lora
    assert ("hf-iod export me/x adapters --format peft" in card.text) == has_lora
    for part in ("hf-iod export me/x model.onnx", 'hf_iod.load("me/x"'):
        assert (part in card.text) == (manifest.method in ("append-only", "dual-path"))
