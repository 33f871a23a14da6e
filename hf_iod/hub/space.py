"""Publishing the demo: a Space holds the app, and the source of this package beside it."""

from pathlib import Path
from typing import Any

from huggingface_hub import (
    CommitOperation,
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    RepoCard,
)

from hf_iod.errors import ModelError
from hf_iod.hub.bundled import PACKAGE, bundled
from hf_iod.hub.cards import TEMPLATES
from hf_iod.hub.history import CARD
from hf_iod.hub.publish import BLANK_REPO, explained_push_errors, say_if_still_private

_RUNTIME_KEYS = ("sdk", "sdk_version", "python_version", "app_file")


def upload_space(space_id: str, model_id: str | None, public: bool, hardware: Any = None) -> str:
    """Make or update the Space in one commit. Returns its URL."""
    api = HfApi()
    with explained_push_errors(space_id):
        url = api.create_repo(
            space_id,
            repo_type="space",
            space_sdk="gradio",
            private=not public,
            exist_ok=True,
            space_hardware=hardware,
        )
        say_if_still_private(api, url.repo_id, "space", public)
        present = set(api.list_repo_files(url.repo_id, repo_type="space"))
        # With the wheel that a Space may have in place of the source.
        package = {name for name in present if name.startswith(("hf_iod/", "hf_iod-"))}
        if not package and present - BLANK_REPO:
            raise ModelError(f"'{space_id}' already holds another app: push to another Space.")
        card = bundled("space_app") / CARD
        if package and CARD in present:
            card = Path(api.hf_hub_download(url.repo_id, CARD, repo_type="space"))
        files = _code() | {CARD: _card(card, model_id)}
        operations: list[CommitOperation] = [
            *(CommitOperationAdd(name, content) for name, content in files.items()),
            *map(CommitOperationDelete, sorted(package.difference(files))),
        ]
        api.create_commit(
            url.repo_id, operations, commit_message="Publish the hf-iod demo", repo_type="space"
        )
    return str(url)


def _code() -> dict[str, bytes]:
    app = bundled("space_app")
    files = {name: (app / name).read_bytes() for name in ("app.py", "requirements.txt")}
    for folder, prefix in ((PACKAGE, "hf_iod"), (TEMPLATES, "hf_iod/model_cards")):
        for path in sorted(folder.rglob("*")):
            parts = path.relative_to(folder).parts
            is_stray = any(part.startswith((".", "__pycache__")) for part in parts)
            if path.is_file() and not is_stray:
                files["/".join([prefix, *parts])] = path.read_bytes()
    return files


def _card(path: Path, model_id: str | None) -> bytes:
    """The card at `path`, with the settings that the app needs. The app reads `models`."""
    card, ours = RepoCard.load(path), RepoCard.load(bundled("space_app") / CARD)
    for key in _RUNTIME_KEYS:
        card.data[key] = ours.data[key]
    card.data["models"] = [model_id] if model_id else None
    return str(card).encode()
