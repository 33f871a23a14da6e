"""Lets transformers open this model with `trust_remote_code=True`.

The model's code is in the hf-iod package. This file, which every model holds, only imports it.
"""

from typing import Any

from transformers import AutoConfig

try:  # in a `try`, so that transformers does not advise installing a package of that name
    import hf_iod  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "hf_iod":
        raise
    raise ImportError(
        "This model needs the hf-iod package, which is not installed. It is not on PyPI: get its "
        "source code, and run `pip install .` in that folder."
    ) from None


class Config:
    """Importing hf_iod has registered the model's own config, so `AutoConfig` now finds that."""

    @classmethod
    def register_for_auto_class(cls) -> None:
        pass

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        return AutoConfig.from_pretrained(*args, **kwargs, trust_remote_code=False)
