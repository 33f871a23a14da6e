"""`push`: publish a model's tasks on the Hub."""

from dataclasses import replace
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import PushOptions
from hf_iod.detectors.pinning import Pin, pin
from hf_iod.errors import OptionError
from hf_iod.hub.history import History
from hf_iod.hub.loading import open_history
from hf_iod.hub.publish import push_history


def push(model: PathLike, repo_id: str, **options: Any) -> list[str]:
    """Send each task that the repo lacks, as a commit with a tag. Returns the tags that it made."""
    settings = PushOptions.parse(options)
    history = open_history(model, settings.revision)
    for copy in settings.base or ():
        history = _repinned(history, pin(copy)[0])
    return push_history(history, repo_id, settings.public, source=model)


def _repinned(history: History, copy: Pin) -> History:
    manifest = history.manifest.model_copy(deep=True)
    tasks = [task for task in manifest.tasks if task.helper and task.helper.sha256 == copy.sha256]
    for task in tasks:
        task.helper = copy
    if manifest.base.sha256 == copy.sha256:
        manifest.base = copy
    elif not tasks:
        raise OptionError(
            f"--base {copy.id}: its files are not those that the model was trained on."
        )
    return replace(history, manifest=manifest)
