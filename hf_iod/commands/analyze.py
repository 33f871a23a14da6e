"""`analyze`: the two papers' diagnostics, for any model."""

import json
from pathlib import Path
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import AnalyzeOptions
from hf_iod.data.reading import read_corpus
from hf_iod.data.splits import subsample
from hf_iod.hub.loading import open_history
from hf_iod.learning.unseen import samples_to_score
from hf_iod.media.output_files import OutputFolder
from hf_iod.options import RunOptions

_FILES = "tsne.png", "adapter_strengths.png", "energy.png", "analysis.json"


def analyze(model: PathLike, data: Any, **options: Any) -> dict[str, Any]:
    """Write box recall, t-SNE, adapter strengths and energies to the folder `out`."""
    settings = AnalyzeOptions.parse(options)
    out = OutputFolder(Path(settings.out), _FILES)
    history = open_history(model, settings.revision)
    corpus = read_corpus(data, skip_bad=settings.skip_bad, box_format=settings.box_format)
    samples = samples_to_score(corpus, settings.split, [history])
    # PyTorch takes seconds to import, so mistakes are reported first.
    from hf_iod.display import plots
    from hf_iod.experiments import diagnostics
    from hf_iod.methods.auto import model_of
    from hf_iod.training.run import plain_run

    run = plain_run(RunOptions(device=settings.device, precision=settings.precision))
    detector = model_of(history)
    found = diagnostics.examine(detector, subsample(samples, settings.max_images), run)
    strengths = diagnostics.adapter_strengths(detector)
    figures = (
        plots.scatter_panels(found.embeddings()),
        plots.strength_bars(strengths),
        plots.energy_histogram(found.energies),
    )
    for name, figure in zip(_FILES[:-1], figures, strict=True):
        with out.writing(name) as path:
            figure.savefig(path)
    report = {
        "recall": found.recall(),
        "mean_energy": found.mean_energy(),
        "adapter_strengths": strengths,
    }
    out.write_text(_FILES[-1], json.dumps(report, indent=1))
    return report
