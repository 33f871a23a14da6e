from pathlib import Path

import pytest

from hf_iod import DatasetError, OptionError
from hf_iod.data.records import Box, Corpus, Sample
from hf_iod.experiments.class_lists import COCO, COCO_TO_VOC, M_OWODB, S_OWODB, VOC
from hf_iod.experiments.options import BenchmarkOptions
from hf_iod.experiments.plans import split_classes
from hf_iod.experiments.protocols import make_plan


def corpus(classes, splits, prefix="", copies=1):
    """Each image holds one class and the next."""
    pairs = list(zip(classes, classes[1:] + classes[:1], strict=True)) * copies
    return Corpus(
        "test",
        {
            split: [
                Sample(
                    Path(split, f"{prefix}{i:06}.jpg"),
                    (9, 9),
                    tuple(Box(n, 0, 0, 5, 5) for n in pair),
                )
                for i, pair in enumerate(pairs)
            ]
            for split in splits
        },
        list(classes),
    )


VOC_2007, VOC_2012 = corpus(VOC, ["train", "validation", "test"]), corpus(VOC, ["train"], "2011_")
COCO_2017 = corpus(COCO, ["train", "validation"])


def plan(*corpora, **options):
    return make_plan(list(corpora), BenchmarkOptions(out="unused", **options), None)


@pytest.mark.parametrize(
    ("spec", "sizes"),
    [
        ("10-10", [10, 10]),
        ("10-2", [10, *[2] * 5]),
        ("12-5-3", [12, 5, 3]),
        ("all", [20]),
        ("cat,dog; bus", [2, 1]),
    ],
)
def test_task_splits(spec, sizes):
    assert list(map(len, split_classes(spec, VOC))) == sizes


@pytest.mark.parametrize("spec", ["10-3", "20-1", "10-0", "0-10", "5-5-5", "cat;cat", "kat", "10"])
def test_a_split_that_does_not_add_up(spec):
    with pytest.raises(OptionError, match="--tasks"):
        split_classes(spec, VOC)


@pytest.mark.parametrize(
    "made",
    [
        plan(VOC_2007, protocol="voc-15-1"),
        plan(COCO_2017, protocol="coco", tasks="70-10"),
        plan(COCO_2017, protocol="s-owodb"),
        plan(VOC_2007, COCO_2017, protocol="m-owodb"),
    ],
)
def test_a_task_sees_its_own_labels_only(made):
    for names, samples in zip(made.classes, made.train, strict=True):
        assert {box.name for sample in samples for box in sample.boxes} == set(names)
        assert all(sample.boxes and sample.image.parent.name != "test" for sample in samples)


def test_only_a_protocol_scores_the_plain_best_pairs():
    assert plan(VOC_2007, protocol="voc-10-10").plain
    assert plan(COCO_2017, protocol="s-owodb").plain
    assert not plan(VOC_2007, tasks="10-10").plain


def test_voc_is_2007_trainval_against_test():
    made = plan(VOC_2007, VOC_2012, protocol="voc-10-10")
    assert (len(made.train[0]), len(made.test), made.classes[1][0]) == (2 * 11, 20, "diningtable")


def test_cl_detr_shuffles_classes_and_shares_no_image():
    made = plan(corpus(COCO, ["train", "validation"], copies=30), protocol="coco-cl-detr-40-40")
    assert made.classes[0][:5] == [
        "mouse",
        "potted plant",
        "bed",
        "airplane",
        "oven",
    ]  # ids 74 64 65 5 79
    assert {s.image for s in made.train[0]}.isdisjoint(s.image for s in made.train[1])
    assert made.ap == "coco"


def test_tt100k_takes_the_most_frequent_classes():
    signs = corpus([f"p{i:02}" for i in range(25)], ["train", "test"])
    signs.splits["train"] += signs.splits["train"][22:23] * 3
    made = plan(signs, protocol="tt100k-19-1")
    assert (made.classes[0][:3], made.classes[1]) == (["p22", "p23", "p00"], ["p17"])


def test_the_open_world_tasks_cover_coco():
    assert [len(task) for task in S_OWODB] == [19, 21, 20, 20]
    assert sorted(name for task in S_OWODB for name in task) == sorted(COCO)
    assert sorted(name for task in M_OWODB for name in task) == sorted(
        COCO_TO_VOC.get(n, n) for n in COCO
    )


def test_m_owodb():
    made, published = (
        plan(VOC_2007, VOC_2012, COCO_2017, protocol="m-owodb", published_test_list=p)
        for p in (False, True)
    )
    names = {box.name for sample in made.test for box in sample.boxes}
    assert (len(made.train[0]), made.unknown) == (60, True)
    assert len(set(made.test)) == len(made.test) == len(set(published.test)) < len(published.test)
    assert names.isdisjoint(COCO_TO_VOC)
    assert "16551" in made.notes[0]


@pytest.mark.parametrize(
    "protocol", ["voc-10-10", "coco-40-40", "tt100k-10-10", "s-owodb", "m-owodb"]
)
def test_a_dataset_that_lacks_the_classes(protocol):
    with pytest.raises(DatasetError, match=r"lacks|needs"):
        plan(corpus(["cat", "dog"], ["train", "test"]), protocol=protocol)
