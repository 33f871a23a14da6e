"""`export`: a model as files that run without hf-iod."""

from pathlib import Path
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import ExportOptions
from hf_iod.console import say
from hf_iod.errors import OptionError
from hf_iod.hub.loading import open_history
from hf_iod.hub.manifest import Manifest
from hf_iod.media.output_files import OutputFolder, is_new_or_empty, writing_folder
from hf_iod.methods import KINDS, kind_of


def export(model: PathLike, out: PathLike, **options: Any) -> list[str]:
    """Write one ONNX file, or a folder of PEFT adapters. Returns the paths of what it wrote."""
    settings, path = ExportOptions.parse(options), Path(out).expanduser()
    history = open_history(model, settings.revision)
    if settings.format == "onnx":
        path = path / "model.onnx" if path.is_dir() else path
        folder = OutputFolder(path.parent, [path.name])
        if not kind_of(history.manifest).exports_to_onnx:
            able = ", ".join(name for name, method in KINDS.items() if method.exports_to_onnx)
            raise OptionError(
                f"A {history.manifest.method} model has no ONNX export; these have: {able}. Its "
                "adapters can be written with --format peft."
            )
        _require_whole_pictures(history.manifest, settings)
    elif not is_new_or_empty(path):
        raise OptionError(f"--format peft needs a new or empty folder, which '{path}' is not.")
    # PyTorch takes seconds to import, so mistakes are reported first.
    from hf_iod.inference.onnx_export import export_onnx
    from hf_iod.inference.peft_export import export_peft
    from hf_iod.methods.auto import model_of

    detector = model_of(history)
    if settings.format == "peft":
        with writing_folder(path) as partial:
            written = export_peft(detector, partial, path)
        return [str(path / each.relative_to(partial)) for each in written]
    say("Tracing the model, which takes a minute or two.")
    with folder.writing(path.name) as partial:
        export_onnx(detector, partial, settings.threshold, settings.precision, settings.size_wh)
    return [str(path)]


def _require_whole_pictures(manifest: Manifest, settings: ExportOptions) -> None:
    """A file whose input is no larger than a tile needs none."""
    for framing in (each for each in manifest.framings if each.tile and settings.tile != "off"):
        if not settings.size_wh or framing.tile_for(settings.size_wh):
            raise OptionError(
                f"This model was taught on tiles of {framing.tile} px, and an ONNX file sees its "
                "picture whole, where it would find little. Cut pictures into tiles yourself, and "
                f"export with --input-size {framing.tile}x{framing.tile} or with --tile off."
            )
