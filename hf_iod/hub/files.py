"""The files that make up a revision, the same in a folder and on the Hub."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hf_iod.hub.adapter_files import SETTINGS, settings_file
from hf_iod.hub.card_edits import CardEdits, edits_in, with_edits
from hf_iod.hub.cards import TEMPLATES, render_card
from hf_iod.hub.history import CARD, PROCESSOR, History
from hf_iod.hub.manifest import CONFIG, Manifest

LOADER = "load_hf_iod.py"  # what `trust_remote_code=True` runs


def revision_files(
    history: History, repo_id: str | None = None, edits: CardEdits | None = None
) -> dict[str, bytes]:
    """What the latest task adds or rewrites."""
    manifest, folder = history.manifest, f"{history.manifest.revisions[-1]}/"
    files = {name: content for name, content in history.weights.items() if name.startswith(folder)}
    for record in manifest.tasks[-1].adapters:
        files[f"{folder}{record.name}/{SETTINGS}"] = settings_file(record, manifest.base)
    return files | manifest_files(manifest, repo_id, edits)


def manifest_files(
    manifest: Manifest, repo_id: str | None, edits: CardEdits | None
) -> dict[str, bytes]:
    """All but the weights. A task's own card stays as generated, which tells edits apart."""
    card, module = render_card(manifest, repo_id), Path(LOADER).stem
    sizes = {"other_sides": manifest.other_image_sizes}
    return {
        f"{manifest.revisions[-1]}/{CARD}": card.encode(),
        LOADER: (TEMPLATES / LOADER).read_bytes(),
        # It names no class, so `AutoImageProcessor` goes by config.json, and through the loader.
        PROCESSOR: _json(asdict(manifest.input_format) | sizes),
        CARD: with_edits(card, edits or CardEdits()).encode(),
        CONFIG: _json(manifest.to_config() | {"auto_map": {"AutoConfig": f"{module}.Config"}}),
    }


def folder_edits(folder: Path, manifest: Manifest) -> CardEdits:
    """What a person wrote in the card of the model in `folder`."""
    if not (folder / CARD).is_file():
        return CardEdits()
    generated = [path.read_bytes() for path in folder.glob(f"task-*/{CARD}")]
    generated.append(render_card(manifest, None).encode())
    return edits_in((folder / CARD).read_bytes(), generated, f"'{folder / CARD}'")


def _json(value: Any) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()
