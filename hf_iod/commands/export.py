"""`export`: a model as files that run without hf-iod."""

from pathlib import Path
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import ExportOptions
from hf_iod.console import say
from hf_iod.errors import OptionError
from hf_iod.hub.loading import open_history
from hf_iod.methods import METHODS, method_named
from hf_iod.output_files import OutputFolder, is_new_or_empty


def export(model: PathLike, out: PathLike, **options: Any) -> list[str]:
    """Write one ONNX file, or a folder of PEFT adapters. Returns the paths of what it wrote."""
    settings, path = ExportOptions.parse(options), Path(out).expanduser()
    history = open_history(model, settings.revision)
    if settings.format == "onnx":
        path = path / "model.onnx" if path.is_dir() else path
        folder = OutputFolder(path.parent, [path.name])
        if not method_named(history.manifest.method).exports_to_onnx:
            able = ", ".join(name for name, method in METHODS.items() if method.exports_to_onnx)
            raise OptionError(
                f"A {history.manifest.method} model has no ONNX export; these have: {able}. Its "
                "adapters can be written with --format peft."
            )
    elif not is_new_or_empty(path):
        raise OptionError(f"--format peft needs a new or empty folder, which '{path}' is not.")
    # PyTorch takes seconds to import, so mistakes are reported first.
    from hf_iod.inference.onnx_export import export_onnx
    from hf_iod.inference.peft_export import export_peft
    from hf_iod.methods.auto import model_of

    detector = model_of(history)
    if settings.format == "peft":
        return list(map(str, export_peft(detector, path)))
    say("Tracing the model, which takes a minute or two.")
    with folder.writing(path.name) as partial:
        export_onnx(detector, partial, settings.threshold)
    for side in sorted({each.tile for each in history.manifest.framings if each.tile}):
        say(f"The export does not tile. Some classes need pictures cut into tiles of {side} px.")
    return [str(path)]
