"""The files that make up a revision, the same in a folder and on the Hub."""

import json
from dataclasses import asdict
from typing import Any

from hf_iod.hub.cards import render_card
from hf_iod.hub.history import CARD, PROCESSOR, History, weights_file
from hf_iod.hub.manifest import CONFIG

PROCESSOR_CLASS = "IncrementalImageProcessor"


def revision_files(history: History, repo_id: str | None = None) -> dict[str, bytes]:
    """What the latest task adds or rewrites. config.json comes last: writing it commits."""
    manifest = history.manifest
    revision = manifest.revisions[-1]
    card = render_card(manifest, repo_id).encode()
    processor = {"image_processor_type": PROCESSOR_CLASS, **asdict(manifest.input_format)}
    return {
        weights_file(revision): history.weights[-1],
        f"{revision}/{CARD}": card,
        PROCESSOR: _json(processor),
        CARD: card,
        CONFIG: _json(manifest.to_config()),
    }


def _json(value: Any) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()
