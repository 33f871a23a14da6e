"""`compare`: may this revision take the place of that one?"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import CompareOptions
from hf_iod.console import is_main_process, say
from hf_iod.detections import Detections
from hf_iod.errors import OptionError
from hf_iod.hub.loading import open_history
from hf_iod.hub.manifest import State
from hf_iod.learning.class_choice import in_present_names
from hf_iod.learning.scored_data import corpus_to_score, require_objects
from hf_iod.learning.unseen import samples_to_score
from hf_iod.media.output_files import OutputFolder
from hf_iod.metrics.comparison import Side, compare_sides, verdict_of

REPORT = "comparison.html"


def compare(model: PathLike, data: Any, **options: Any) -> dict[str, Any]:
    """Returns the `revisions`, their scores by class under `classes`, and whether it `passed`.

    It has not if `dropped` has a class: one of the first revision that lost over `max_drop`.
    """
    settings = CompareOptions.parse(options)
    out = OutputFolder(Path(settings.out), [REPORT]) if settings.out else None
    history = open_history(model, None)
    if len(names := settings.revisions or history.manifest.revisions[-2:]) != 2:
        raise OptionError(
            "It takes two revisions, as in --revisions task-1,task-2. The model has: "
            f"{', '.join(history.manifest.revisions)}."
        )
    old, new = histories = list(map(history.until, names))
    present = _present_names(old.manifest.state(), new.manifest.state())
    classes = list(dict.fromkeys([*present.values(), *new.manifest.classes]))
    corpus = corpus_to_score(data, settings, new.manifest)
    former = old.manifest.state().former_names  # a class that is dropped has only these
    lost = {name: present[then] for name, then in former.items() if name not in classes}
    corpus = in_present_names(corpus, State(former_names=lost))
    samples = samples_to_score(corpus, settings.split, histories, must_be_unseen=True)
    require_objects(samples, classes)
    # PyTorch takes seconds to import, so mistakes are reported first.
    from hf_iod.display.comparison_report import write_comparison_report
    from hf_iod.learning.evaluation import detect_with_history

    sides = []
    for each, renamed in ((old, present), (new, {name: name for name in new.manifest.classes})):
        found = [_renamed(one, renamed) for one in detect_with_history(each, samples, settings)]
        thresholds = each.manifest.state().thresholds_for(settings.threshold)
        sides.append(Side(found, {renamed[name]: thresholds[name] for name in renamed}))
    by_class = compare_sides(sides[0], sides[1], [sample.boxes for sample in samples], classes)
    for entry in by_class.values():
        entry["verdict"] = verdict_of(entry["ap50"])
    dropped = [
        n for n, each in by_class.items() if -(each["ap50"]["change"] or 0) > settings.max_drop
    ]
    learned = (present[name] for name in old.manifest.learned_classes)
    result = {
        "revisions": names,
        "images": len(samples),
        "classes": by_class,
        "not_measured": [name for name in learned if name not in by_class],
        "max_drop": settings.max_drop,
        "dropped": dropped,
        "passed": not dropped,
    }
    if out and is_main_process():
        with out.writing(REPORT) as path:
            write_comparison_report(path, Path(model).name, result, sides, samples)
        say(f"Wrote the objects gained and lost to {out.path / REPORT}")
    return result


def _present_names(old: State, new: State) -> dict[str, str]:
    """The second revision's name for each class of the first."""
    by_column = {columns[-1]: name for name, columns in new.columns.items()}
    return {
        name: by_column.get(columns[-1]) or new.former_names.get(name, name)
        for name, columns in old.columns.items()
    }


def _renamed(found: Detections, names: dict[str, str]) -> Detections:
    labels = Detections.of((names[label] for label in found.labels), [], []).labels
    return replace(found, labels=labels)
