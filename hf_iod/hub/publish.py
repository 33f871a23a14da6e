"""Publishing: one commit and one tag for each task, and never a change to a published tag."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi
from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

from hf_iod.console import say
from hf_iod.errors import ModelError, first_line
from hf_iod.hub.card_edits import CardEdits, edits_in
from hf_iod.hub.cards import render_card
from hf_iod.hub.files import folder_edits, manifest_files, revision_files
from hf_iod.hub.history import CARD, History
from hf_iod.hub.loading import read_manifest
from hf_iod.hub.manifest import CONFIG, Manifest
from hf_iod.hub.migration import manifest_of

BLANK_REPO = {".gitattributes", CARD, "LICENSE"}  # what the Hub may put into a new repo
_REMEDIES = dict.fromkeys(
    (401, 403), "The Hub refused the token: run `hf auth login` with one that may write there."
) | {
    402: "That needs a paid plan. A Gradio Space on a CPU does; a free account may have two on "
    "ZeroGPU, with `push-space --hardware zero-a10g`."
}


def require_shareable(manifest: Manifest) -> None:
    for pinned in [manifest.base, *(task.helper for task in manifest.tasks)]:
        if pinned and not pinned.commit:
            raise ModelError(
                f"This model depends on '{pinned.id}', which exists only on this disk, so nobody "
                f"else could open it. Upload that folder (hf upload USER/NAME FOLDER), then push "
                "with --base USER/NAME."
            )


def push_history(
    history: History,
    repo_id: str,
    public: bool = False,
    token: str | bool | None = None,
    message: str | None = None,
    source: str | PathLike[str] | None = None,
) -> list[str]:
    """Send the revisions that the repo lacks, and return their names.

    The repo's card keeps its own edits, and takes those of the card in `source`, if it is a folder.
    """
    require_shareable(history.manifest)
    folder = path if source and (path := Path(source).expanduser()).is_dir() else None
    local = folder_edits(folder, read_manifest(folder)) if folder else CardEdits()
    api = HfApi(token=token)
    with explained_push_errors(repo_id):
        repo_id = api.create_repo(repo_id, private=not public, exist_ok=True).repo_id
        say_if_still_private(api, repo_id, "model", public)
        return _push(api, history, repo_id, message, local)


def say_if_still_private(api: HfApi, repo_id: str, kind: str, public: bool) -> None:
    """Its earlier commits and other files may not be meant for everyone."""
    if public and api.repo_info(repo_id, repo_type=kind).private:
        say(
            f"'{repo_id}' already exists and is private, and --public is only for a new one. "
            "To open it, change its visibility in its settings on the Hub."
        )


@contextmanager
def explained_push_errors(repo_id: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # the client's errors for a bad id, token or network share no base
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else 0
        remedy = _REMEDIES.get(status, "Push again to go on: what arrived is not sent twice.")
        raise ModelError(f"Could not push to '{repo_id}' ({first_line(error)}) {remedy}") from error


def _push(
    api: HfApi,
    history: History,
    repo_id: str,
    message: str | None,
    local_edits: CardEdits,
) -> list[str]:
    refs = api.list_repo_refs(repo_id)
    tags = {tag.name for tag in refs.tags}
    head = next((branch.target_commit for branch in refs.branches if branch.name == "main"), None)
    revisions = history.manifest.revisions
    for name in filter(tags.__contains__, revisions):
        if not _same(_manifest_at(api, repo_id, name), history.manifest.until(name)):
            raise ModelError(
                f"The tag {name} of '{repo_id}' already holds something else. Tags are never "
                "moved: push to another repo."
            )
    published = _manifest_at(api, repo_id, head) if head else None
    if published is None and head:
        _require_empty(api, repo_id, head)
    if published and not (
        history.manifest.starts_with(published) or published.starts_with(history.manifest)
    ):
        raise ModelError(f"'{repo_id}' already holds another model: push to another repo.")
    on_hub = _edits_at(api, repo_id, head, published) if head else CardEdits()
    edits = on_hub.with_those_of(local_edits)
    sent = []
    for number, name in enumerate(revisions, 1):
        if not published or number > len(published.tasks):
            files = revision_files(history.until(name), repo_id, edits)
            head = _commit(api, repo_id, files, head, message or f"Learn {name}")
            api.create_tag(repo_id, tag=name, revision=head)
        elif name not in tags:  # an earlier push stopped between the commit and its tag
            api.create_tag(repo_id, tag=name, revision=_commit_of(api, repo_id, history, name))
        else:
            continue
        sent.append(name)
    if published and len(published.tasks) >= len(revisions) and edits != on_hub:
        files = manifest_files(published, repo_id, edits)
        files = {name: content for name, content in files.items() if name.endswith(CARD)}
        _commit(api, repo_id, files, head, message or "Update the model card")
        say("Updated the model card.")
    return sent


def _edits_at(api: HfApi, repo_id: str, head: str, published: Manifest | None) -> CardEdits:
    generated = []
    if published:
        own = _file_at(api, repo_id, f"{published.revisions[-1]}/{CARD}", head)
        generated = [own or b"", render_card(published, repo_id).encode()]
    return edits_in(_file_at(api, repo_id, CARD, head) or b"", generated, f"of '{repo_id}'")


def _commit(
    api: HfApi, repo_id: str, files: dict[str, bytes], parent: str | None, message: str
) -> str:
    operations = [CommitOperationAdd(name, content) for name, content in files.items()]
    return api.create_commit(repo_id, operations, commit_message=message, parent_commit=parent).oid


def _commit_of(api: HfApi, repo_id: str, history: History, revision: str) -> str:
    for commit in api.list_repo_commits(repo_id):
        if _same(_manifest_at(api, repo_id, commit.commit_id), history.manifest.until(revision)):
            return commit.commit_id
    raise ModelError(f"No commit of '{repo_id}' holds {revision}: push to another repo.")


def _same(found: Manifest | None, wanted: Manifest) -> bool:
    return found is not None and found.starts_with(wanted) and wanted.starts_with(found)


def _manifest_at(api: HfApi, repo_id: str, revision: str) -> Manifest | None:
    config = _file_at(api, repo_id, CONFIG, revision)
    return None if config is None else manifest_of(config, f"{repo_id} at {revision}")


def _file_at(api: HfApi, repo_id: str, name: str, revision: str) -> bytes | None:
    try:
        return Path(api.hf_hub_download(repo_id, name, revision=revision)).read_bytes()
    except RemoteEntryNotFoundError:
        return None


def _require_empty(api: HfApi, repo_id: str, head: str) -> None:
    if set(api.list_repo_files(repo_id, revision=head)) - BLANK_REPO:
        raise ModelError(f"'{repo_id}' already holds something else: push to another repo.")
