"""`analyze`: the two papers' diagnostics, for any model."""

import json
from typing import Any

from hf_iod.benchmarks import diagnostics
from hf_iod.console import output_folder
from hf_iod.data.reading import read_corpus
from hf_iod.data.splits import thinned
from hf_iod.display import plots
from hf_iod.methods.auto import open_model
from hf_iod.training.run import plain_run
from hf_iod.verbs.common import PathLike, scored_samples
from hf_iod.verbs.options import AnalyzeOptions


def analyze(model: PathLike, data: Any, **options: Any) -> dict[str, Any]:
    """Write box recall, t-SNE, adapter strengths and energies to the folder `out`."""
    settings = AnalyzeOptions.parse(options)
    detector = open_model(model, settings.revision)
    manifest = detector.history.manifest
    corpus = read_corpus(data, skip_bad=settings.skip_bad, box_format=settings.box_format)
    samples = scored_samples(corpus, settings.split, manifest.tasks)
    samples = thinned(samples, settings.max_images)
    out = output_folder(settings.out)
    found = diagnostics.examine(detector, samples, plain_run())
    strengths = diagnostics.adapter_strengths(detector)
    plots.scatter_panels(found.embeddings()).savefig(out / "tsne.png")
    plots.strength_bars(strengths).savefig(out / "adapter_strengths.png")
    plots.energy_histogram(found.energies).savefig(out / "energy.png")
    report = {
        "recall": found.recall(),
        "mean_energy": found.mean_energy(),
        "adapter_strengths": strengths,
    }
    (out / "analysis.json").write_text(json.dumps(report, indent=1))
    return report
