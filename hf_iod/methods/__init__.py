"""The methods. Each is a folder, and a line in the table here.

A folder has `configuration.py` (options, quick to import), `modeling.py` (what runs) and
`learning.py` (how a task is trained). The last two are imported only when they are needed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from hf_iod.errors import OptionError, suggestion
from hf_iod.hub.manifest import STUDENT, Manifest
from hf_iod.methods.append_only.configuration import AppendOnlyOptions
from hf_iod.methods.dual_path.configuration import DualPathOptions
from hf_iod.methods.finetune.configuration import FinetuneOptions
from hf_iod.methods.real_ow.configuration import RealOwOptions
from hf_iod.options import LearnOptions, flag_of, name_of


@dataclass(frozen=True)
class Method:
    folder: str
    options: type[LearnOptions]
    model_name: str
    exports_to_onnx: bool = True

    def module(self, name: str) -> ModuleType:
        return import_module(f"{__name__}.{self.folder}.{name}")

    @property
    def model(self) -> Any:
        return getattr(self.module("modeling"), self.model_name)


METHODS = {
    "append-only": Method("append_only", AppendOnlyOptions, "AppendOnlyDetector"),
    "dual-path": Method("dual_path", DualPathOptions, "DualPathDetector"),
    "real-ow": Method("real_ow", RealOwOptions, "RealOwDetector", exports_to_onnx=False),
    "finetune": Method("finetune", FinetuneOptions, "FinetuneDetector"),
}
DEFAULT_METHOD = "append-only"
# What a saved model may be. A student is made by `distill`, and learns no task.
KINDS = METHODS | {STUDENT: Method("student", LearnOptions, "StudentDetector")}


def kind_of(manifest: Manifest) -> Method:
    return KINDS.get(manifest.method) or method_named(manifest.method)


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
                f"{flag_of(name)} is an option of {', '.join(owners)}, not of {method}."
            )
    options = kind.parse({**given, "method": method})
    for name in ("update", "keep_base_classes"):
        if getattr(options, name) and not kind.independent_tasks:
            able = " and ".join(n for n, m in METHODS.items() if m.options.independent_tasks)
            raise OptionError(
                f"{flag_of(name)} needs a model whose tasks share no weights: {able}, not {method}."
            )
    return options
