import contextlib
import io

import evaluate
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from hf_iod.data.records import Box
from hf_iod.detections import Detections
from hf_iod.metrics.modules import COCO_AP, VOC_AP
from hf_iod.metrics.scores import forgetting, score_detections


def box(name, x, **marks):
    return Box(name, x, 0, 10, 10, **marks)


def found(*entries):
    """(label, left edge) pairs, best first."""
    scores = np.linspace(0.9, 0.1, len(entries))
    return Detections.of([e[0] for e in entries], scores, [(x, 0, x + 10, 10) for _, x in entries])


def test_voc_ap_by_hand():
    # Hit, repeat, hit, of three objects: precision is 1 up to recall 1/3, and 2/3 up to 2/3.
    truth, guesses = (
        [[box("a", 0), box("a", 20), box("a", 40)]],
        [found(("a", 0), ("a", 1), ("a", 20))],
    )
    assert score_detections(guesses, truth, ["a"])["map50"] == pytest.approx(100 * (1 / 3 + 2 / 9))
    assert score_detections(guesses, truth, ["a"], "voc07")["map50"] == pytest.approx(100 * 6 / 11)


@pytest.mark.parametrize("ap", ["voc", "voc07", "coco"])
@pytest.mark.parametrize("mark", ["difficult", "crowd"])
def test_marked_objects_are_neither_hits_nor_misses(ap, mark):
    truth = [
        [
            box("a", 0, **{mark: True}),
            box("a", 20),
            box("a", 40, **{mark: True}),
            box("b", 60, **{mark: True}),
        ]
    ]
    scores = score_detections([found(("a", 0), ("a", 20))], truth, ["a", "b", "c"], ap)
    assert scores["per_class"] == {"a": pytest.approx(100)}


@pytest.mark.parametrize("ap", ["voc", "voc07", "coco"])
def test_no_detections_score_zero(ap):
    assert score_detections([found()], [[box("a", 0)]], ["a"], ap)["map50"] == 0


def test_open_world_figures_by_hand():
    truth = [[box("a", 0), box("new", 20), box("other", 40)]]
    guesses = [found(("a", 20), ("a", 0), ("unknown", 70), ("unknown", 40), ("a", 21))]
    scores = score_detections(guesses, truth, ["a"], unknown=True)
    assert (scores["u_recall"], scores["unknown_ap"], scores["a_ose"], scores["wi"]) == (
        50,
        25,
        2,
        0.5,
    )


def test_forgetting_is_from_the_best_earlier_ap():
    assert forgetting([{"a": 50}]) is None
    assert forgetting([{"a": 50}, {"a": 70, "b": 40}, {"a": 60, "b": 44, "c": 1}]) == 3


@given(st.integers(0, 10**6))
def test_coco_ap_agrees_with_pycocotools(seed):
    random, names = np.random.default_rng(seed), ["a", "b"]
    truth, guesses, annotations, results = [], [], [], []
    for image in range(4):
        boxes = random.uniform(5, 60, (4, 4))
        crowd = (random.random(4) < 0.2) & (image > 0)
        truth.append([Box(names[i % 2], *b, crowd=bool(crowd[i])) for i, b in enumerate(boxes)])
        near, scores = (
            np.repeat(boxes, 2, 0) + random.normal(0, 1.5, (8, 4)).clip(-4, 4),
            random.random(8),
        )
        labels = random.integers(2, size=8)
        corners = np.hstack([near[:, :2], near[:, :2] + near[:, 2:]])
        guesses.append(Detections.of([names[i] for i in labels], scores, corners))
        for i, b in enumerate(boxes):
            entry = {"image_id": image, "category_id": i % 2, "bbox": list(b), "area": b[2] * b[3]}
            annotations.append(entry | {"id": len(annotations) + 1, "iscrowd": int(crowd[i])})
        for label, b, score in zip(labels, near, scores, strict=True):
            results.append(
                {"image_id": image, "category_id": int(label), "bbox": list(b), "score": score}
            )
    with contextlib.redirect_stdout(io.StringIO()):
        oracle = COCO()
        ids = {"images": [{"id": i} for i in range(4)], "categories": [{"id": 0}, {"id": 1}]}
        oracle.dataset = {"info": {}, "annotations": annotations, **ids}
        oracle.createIndex()
        evaluation = COCOeval(oracle, oracle.loadRes(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    ours = score_detections(guesses, truth, names, "coco")
    assert [ours["map"], ours["map50"], ours["map75"]] == pytest.approx(100 * evaluation.stats[:3])


@pytest.mark.parametrize(("path", "expected"), [(VOC_AP, 50), (COCO_AP, 100 * 51 / 101)])
def test_the_evaluate_modules(path, expected):
    objects = {"category": ["a", "a"], "bbox": [[0, 0, 10, 10], [20, 0, 10, 10]]}
    empty = {"category": [], "bbox": [], "area": [], "difficult": [], "iscrowd": []}
    scores = evaluate.load(path).compute(
        predictions=[[], found(("a", 0)).to_json()], references=[empty, objects]
    )
    assert scores["map50"] == pytest.approx(expected)
