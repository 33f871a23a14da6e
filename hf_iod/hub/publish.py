"""Publishing: one commit and one tag for each task, and never a change to what is published."""

from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi
from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

from hf_iod.errors import ModelError, first_line
from hf_iod.hub.files import revision_files
from hf_iod.hub.history import CARD, History
from hf_iod.hub.manifest import CONFIG, Manifest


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
) -> list[str]:
    """Send the revisions that the repo lacks. Returns their names."""
    require_shareable(history.manifest)
    api = HfApi(token=token)
    try:
        repo_id = api.create_repo(repo_id, private=not public, exist_ok=True).repo_id
        return _push(api, history, repo_id, message)
    except ModelError:
        raise
    except Exception as error:  # the client's errors for a bad id, token or network share no base
        refused = isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403)
        remedy = (
            "The Hub refused the token: run `hf auth login` with one that may write there."
            if refused
            else "Push again to go on: finished tasks are not sent twice."
        )
        raise ModelError(f"Could not push to '{repo_id}' ({first_line(error)}) {remedy}") from error


def _push(api: HfApi, history: History, repo_id: str, message: str | None) -> list[str]:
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
    sent = []
    for number, name in enumerate(revisions, 1):
        if not published or number > len(published.tasks):
            head = _commit(api, repo_id, history.until(name), head, message or f"Learn {name}")
            api.create_tag(repo_id, tag=name, revision=head)
        elif name not in tags:  # an earlier push stopped between the commit and its tag
            api.create_tag(repo_id, tag=name, revision=_commit_of(api, repo_id, history, name))
        else:
            continue
        sent.append(name)
    return sent


def _commit(api: HfApi, repo_id: str, history: History, parent: str | None, message: str) -> str:
    files = revision_files(history, repo_id)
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
    try:
        path = api.hf_hub_download(repo_id, CONFIG, revision=revision)
    except RemoteEntryNotFoundError:
        return None
    return Manifest.from_config(Path(path).read_bytes(), f"{repo_id} at {revision}")


def _require_empty(api: HfApi, repo_id: str, head: str) -> None:
    if set(api.list_repo_files(repo_id, revision=head)) - {".gitattributes", CARD, "LICENSE"}:
        raise ModelError(f"'{repo_id}' already holds something else: push to another repo.")
