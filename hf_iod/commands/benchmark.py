"""`benchmark`: learn a dataset's classes task by task, and score the model after each task."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_iod.console import is_main_process, say
from hf_iod.data.parsing import read_yaml
from hf_iod.data.reading import read_corpus
from hf_iod.display.benchmark_report import BATCH, FILES, SETTINGS, write_results
from hf_iod.errors import OptionError
from hf_iod.experiments.options import BenchmarkOptions
from hf_iod.experiments.plans import merged, split_classes
from hf_iod.experiments.protocols import make_plan
from hf_iod.experiments.results import Results, mean_results
from hf_iod.hub.folder import holds_model
from hf_iod.learning.start import Start, find_start
from hf_iod.media.output_files import OutputFolder
from hf_iod.options import name_of, names_in


def benchmark(*data: Any, **options: Any) -> Results:
    """Run a protocol on one dataset or more. Takes `learn`'s options; returns results.json."""
    given = _with_config(
        {name_of(key): value for key, value in options.items() if value is not None}
    )
    sources = _listed(data[0] if len(data) == 1 else data) or _listed(given.get("data", []))
    given.pop("data", None)
    own = BenchmarkOptions.parse(
        {k: given.pop(k) for k in list(given) if k in BenchmarkOptions.model_fields}
    )
    if not sources:
        raise OptionError("Give DATA, or `data` in the config file.")
    for name in {"from_", "revision", "update"} & given.keys():
        raise OptionError(f"A benchmark starts from the base; leave out --{name.rstrip('_')}.")
    if own.seeds and given.keys() & {"seed", "push_to_hub"}:
        raise OptionError(
            "--seeds makes several models, so it goes with neither --seed nor --push-to-hub."
        )
    out = Path(own.out)
    runs = (
        {out / f"seed-{s}": given | {"seed": s} for s in own.seeds} if own.seeds else {out: given}
    )
    starts = {folder: _start(folder / "model", settings) for folder, settings in runs.items()}
    for folder in {out, *runs}:
        OutputFolder(folder, [*FILES, *([SETTINGS, BATCH] if folder in runs else [])])
    settings = next(iter(starts.values())).options
    corpora = [
        read_corpus(s, skip_bad=settings.skip_bad, box_format=settings.box_format) for s in sources
    ]
    for each in corpora:
        say(each.summary())
    if settings.classes:
        corpus = merged(corpora)
        names = names_in(settings.classes, corpus.classes)
        corpora = [replace(corpus, classes=split_classes([names], corpus.classes)[0])]
    plan = make_plan(
        corpora, own, settings.train_split if "train_split" in given else None, settings.holdout
    )
    plan.ap, plan.unknown = own.ap or plan.ap, own.unknown or plan.unknown
    plan.score_last_only = own.score_last_only
    if plan.plain and "tile" not in given:  # the papers train on whole images
        for start in starts.values():
            start.options.tile = "off"
    for note in plan.notes:
        say(note)
    described = {"data": [str(s) for s in sources], **own.model_dump(exclude={"config", "seeds"})}
    # PyTorch takes seconds to import, so mistakes are reported first.
    from hf_iod.commands.benchmark_run import run_plan

    results = [
        run_plan(plan, corpora[0], start, folder, described) for folder, start in starts.items()
    ]
    if not own.seeds:
        return results[0]
    means = mean_results(results, own.seeds)
    if is_main_process():
        write_results(means, OutputFolder(out))
    return means


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _with_config(given: dict[str, Any]) -> dict[str, Any]:
    if "config" not in given:
        return given
    config = read_yaml(Path(given["config"]).expanduser())
    if not isinstance(config, dict):
        raise OptionError(f"{given['config']} must map options to their values.")
    return {name_of(k): v for k, v in config.items() if v not in ("", "null", "~")} | given


def _start(folder: Path, given: dict[str, Any]) -> Start:
    start = find_start(folder, given)
    if holds_model(folder) and not start.options.resume:
        raise OptionError(f"'{folder}' already holds a model. Pass --resume, or another --out.")
    return start
