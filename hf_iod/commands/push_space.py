"""`push-space`: publish the demo as a Space."""

import os
from typing import Any

from huggingface_hub import model_info

from hf_iod.commands.options import PushSpaceOptions
from hf_iod.console import say
from hf_iod.errors import OptionError
from hf_iod.hub.loading import open_history
from hf_iod.hub.publish import explained_push_errors
from hf_iod.hub.space import upload_space


def push_space(space_id: str, **options: Any) -> str:
    """Make or update a Space that serves the demo of a Hub model. Returns the Space's URL."""
    settings = PushSpaceOptions.parse(options)
    if model := settings.model:
        if os.path.exists(os.path.expanduser(model)):
            raise OptionError(
                f"--model takes a Hub repo, and '{model}' is on this disk. Publish it first, with "
                "`hf-iod push MODEL USER/NAME`."
            )
        open_history(model, None)  # a wrong name should fail here, not in the Space's log
        with explained_push_errors(space_id):
            if model_info(model).private:
                say(
                    f"{model} is private. In the Space's settings, add the secret HF_TOKEN with a "
                    "token that may read it."
                )
    return upload_space(space_id, model, settings.public, settings.hardware)
