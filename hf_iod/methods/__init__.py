"""The methods. Each is a folder with `options.py` and `model.py`, and a line in the table here.

Only options are imported up front, so that `--help` does not wait for PyTorch.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from hf_iod.errors import OptionError, suggestion
from hf_iod.methods.append_only.options import AppendOnlyOptions
from hf_iod.methods.dual_path.options import DualPathOptions
from hf_iod.methods.finetune.options import FinetuneOptions
from hf_iod.methods.real_ow.options import RealOwOptions
from hf_iod.options import LearnOptions, flag_of, name_of

if TYPE_CHECKING:
    from hf_iod.methods.model import IncrementalDetector


@dataclass(frozen=True)
class Method:
    options: type[LearnOptions]
    model_path: str

    @property
    def model(self) -> "type[IncrementalDetector]":
        return resolve_name(f"{__name__}.{self.model_path}")


METHODS = {
    "append-only": Method(AppendOnlyOptions, "append_only.model:AppendOnlyDetector"),
    "dual-path": Method(DualPathOptions, "dual_path.model:DualPathDetector"),
    "real-ow": Method(RealOwOptions, "real_ow.model:RealOwDetector"),
    "finetune": Method(FinetuneOptions, "finetune.model:FinetuneDetector"),
}
DEFAULT_METHOD = "append-only"


def method_named(name: str) -> Method:
    if name not in METHODS:
        known = ", ".join(METHODS)
        raise OptionError(
            f"There is no method '{name}'. Methods: {known}.{suggestion(name, METHODS)}"
        )
    return METHODS[name]


def parse_options(given: Mapping[str, Any], method: str) -> LearnOptions:
    kind = method_named(method).options
    for name in (name_of(key) for key, value in given.items() if value is not None):
        owners = [other for other, entry in METHODS.items() if name in entry.options.model_fields]
        if owners and method not in owners:
            raise OptionError(
                f"{flag_of(name)} is an option of {' and '.join(owners)}, not of {method}."
            )
    return kind.parse({**given, "method": method})
