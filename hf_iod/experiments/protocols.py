"""The published protocols, built from the datasets' own annotations."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import partition, resolve_splits, samples_of
from hf_iod.errors import DatasetError, OptionError, suggestion
from hf_iod.experiments import class_lists
from hf_iod.experiments.options import BenchmarkOptions
from hf_iod.experiments.plans import Plan, TaskSpec, merged, split_classes, task_images

CL_DETR_SEED = 123
TT100K_CLASSES = 20
_M_OWODB_IMAGES = [16_551, 45_520, 39_402, 40_260]
_S_OWODB_IMAGES = [89_490, 55_870, 39_402, 38_903]


def make_plan(
    corpora: list[Corpus],
    options: BenchmarkOptions,
    train_split: list[str] | None,
    holdout: float | None = None,
) -> Plan:
    """`train_split` is None unless the user chose it."""
    name, spec = _parse(options)
    if name and holdout is not None:
        raise OptionError("A protocol has its own held-out images; leave out --holdout.")
    if name == "m-owodb":
        plan = _m_owodb(corpora, options.published_test_list)
    elif name == "s-owodb":
        plan = _s_owodb(merged(corpora))
    else:
        assert spec is not None
        corpus = merged(corpora)
        splits = train_split and resolve_splits(corpus, train_split)
        if name is None:
            return _by_class(corpus, split_classes(spec, corpus.classes), splits, holdout=holdout)
        plan = _INCREMENTAL[name](corpus, spec, splits)
    return replace(plan, plain=True)


def _parse(options: BenchmarkOptions) -> tuple[str | None, TaskSpec | None]:
    name, spec = options.protocol and options.protocol.lower(), options.tasks
    if name and (parts := re.fullmatch(r"(.+?)-(\d+(?:-\d+)+|all)", name)):
        if spec is not None and spec != parts[2]:
            raise OptionError(f"--protocol {name} already names its tasks; leave out --tasks.")
        name, spec = parts[1], parts[2]
    names = [*_INCREMENTAL, "m-owodb", "s-owodb"]
    if name is not None and name not in names:
        raise OptionError(
            f"There is no protocol '{name}'. Protocols: {', '.join(names)}."
            f"{suggestion(name, names)}"
        )
    if (spec is None) != (name in names[-2:]):
        raise OptionError(
            "Give --tasks, as in 10-10; only m-owodb and s-owodb have tasks of their own."
        )
    return name, spec


def _by_class(
    corpus: Corpus,
    classes: list[list[str]],
    splits: list[str] | None,
    ap: str = "voc",
    holdout: float | None = None,
) -> Plan:
    splits = splits or resolve_splits(corpus, ["train"])
    parts = partition(corpus, splits, holdout)
    train = [task_images(parts.train, names) for names in classes]
    name = parts.held_out_name
    return Plan(classes, train, parts.held_out, splits, name, ap, set_aside=parts.train)


def _require(corpus: Corpus, classes: Sequence[str], protocol: str) -> None:
    if missing := [name for name in classes if name not in corpus.classes]:
        raise DatasetError(
            f"The dataset lacks {len(missing)} of {protocol}'s {len(classes)} classes: "
            f"{', '.join(missing[:10])}{', ...' * (len(missing) > 10)}"
        )


def _filtered(corpus: Corpus, keep: Callable[[Sample], object]) -> Corpus:
    splits = {name: list(filter(keep, samples)) for name, samples in corpus.splits.items()}
    return replace(corpus, splits={name: samples for name, samples in splits.items() if samples})


def _is_voc_2012(sample: Sample) -> bool:
    return re.search(r"(^|[\\/])20(0[7-9]|1[0-2])_\d{6}\.\w+$", str(sample.image)) is not None


def _voc(corpus: Corpus, spec: TaskSpec, splits: list[str] | None) -> Plan:
    _require(corpus, class_lists.VOC, "VOC")
    if (voc_2007 := _filtered(corpus, lambda sample: not _is_voc_2012(sample))).splits:
        corpus = voc_2007
    if not splits and "test" in corpus.splits:
        splits = resolve_splits(corpus, ["trainval"])
    return _by_class(corpus, split_classes(spec, class_lists.VOC), splits)


def _coco(corpus: Corpus, spec: TaskSpec, splits: list[str] | None) -> Plan:
    _require(corpus, class_lists.COCO, "COCO")
    return _by_class(corpus, split_classes(spec, class_lists.COCO), splits, "coco")


def _coco_cl_detr(corpus: Corpus, spec: TaskSpec, splits: list[str] | None) -> Plan:
    """Shuffled classes, and each image in one task only, in proportion to the tasks' classes."""
    _require(corpus, class_lists.COCO, "COCO")
    random = np.random.RandomState(CL_DETR_SEED)
    classes = split_classes(spec, [class_lists.COCO[i] for i in random.permutation(80)])
    splits = splits or resolve_splits(corpus, ["train"])
    parts = partition(corpus, splits)
    images = sorted(parts.train, key=lambda sample: str(sample.image))
    images = [images[i] for i in random.permutation(len(images))]
    ends = pairwise(len(images) * n // 80 for n in [0, *accumulate(map(len, classes))])
    train = [task_images(images[a:b], names) for (a, b), names in zip(ends, classes, strict=True)]
    return Plan(classes, train, parts.held_out, splits, parts.held_out_name, "coco")


def _tt100k(corpus: Corpus, spec: TaskSpec, splits: list[str] | None) -> Plan:
    counts = Counter(
        box.name for sample in samples_of(corpus, corpus.splits) for box in sample.boxes
    )
    if len(counts) < TT100K_CLASSES:
        raise DatasetError(
            f"TT100K's protocol needs {TT100K_CLASSES} classes; the dataset has {len(counts)}."
        )
    frequent = sorted(counts, key=lambda name: (-counts[name], name))[:TT100K_CLASSES]
    corpus = _filtered(corpus, lambda sample: sample.only(frequent).boxes)
    return _by_class(corpus, split_classes(spec, frequent), splits)


def _open_world(corpus: Corpus, split: str, names: dict[str, str]) -> list[Sample]:
    """The published files take a crowd for an ordinary object."""
    return [
        replace(
            s, boxes=tuple(b._replace(name=names.get(b.name, b.name), crowd=False) for b in s.boxes)
        )
        for s in samples_of(corpus, resolve_splits(corpus, [split]))
    ]


def _m_owodb(corpora: list[Corpus], published_test_list: bool) -> Plan:
    vocs, cocos = (
        [c for c in corpora if ("aeroplane" in c.classes) == is_voc] for is_voc in (True, False)
    )
    if not vocs or not cocos:
        raise DatasetError(
            "M-OWODB needs two datasets: a VOCdevkit with 2007 and 2012, and COCO 2017."
        )
    voc, coco, classes = merged(vocs), merged(cocos), class_lists.M_OWODB
    _require(voc, class_lists.VOC, "VOC")
    _require(coco, class_lists.COCO, "COCO")
    coco_train, coco_test = (
        _open_world(coco, s, class_lists.COCO_TO_VOC) for s in ("train", "validation")
    )
    train = [task_images(_open_world(voc, "trainval", {}), classes[0])]
    train += [task_images(coco_train, names) for names in classes[1:]]
    later = [sample for names in classes[1:] for sample in coco_test if sample.only(names).boxes]
    test = [sample for sample in _open_world(voc, "test", {}) if not _is_voc_2012(sample)]
    test += later if published_test_list else dict.fromkeys(later)
    name = "VOC 2007 test + COCO val2017" + ", with the published repeats" * published_test_list
    return Plan(
        classes, train, test, ["train"], name, "voc07", True, _compare(train, _M_OWODB_IMAGES)
    )


def _s_owodb(corpus: Corpus) -> Plan:
    _require(corpus, class_lists.COCO, "COCO")
    images, classes = _open_world(corpus, "train", {}), class_lists.S_OWODB
    train = [task_images(images, names) for names in classes]
    test = [sample for sample in _open_world(corpus, "validation", {}) if sample.boxes]
    return Plan(
        classes,
        train,
        test,
        ["train"],
        "COCO val2017",
        "voc07",
        True,
        _compare(train, _S_OWODB_IMAGES),
    )


def _compare(train: list[list[Sample]], published: list[int]) -> list[str]:
    counts = list(map(len, train))
    if counts == published:
        return []
    return [
        f"The tasks have {counts} training images, where the published protocol has {published}."
    ]


_INCREMENTAL = {"voc": _voc, "coco": _coco, "coco-cl-detr": _coco_cl_detr, "tt100k": _tt100k}
