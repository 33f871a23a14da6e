import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_iod.data.records import Box
from hf_iod.detections import Detections
from hf_iod.metrics import voc
from hf_iod.metrics.comparison import Side, compare_sides, verdict_of
from hf_iod.metrics.error_analysis import analyse_errors
from hf_iod.metrics.error_kinds import KINDS, costs_of
from hf_iod.metrics.thresholds import choose_threshold

TRUTH = [Box("cat", 0, 0, 100, 100), Box("cat", 200, 0, 100, 100), Box("dog", 400, 0, 100, 100)]
RIGHT = [(box.name, 0.6, box.xyxy) for box in TRUTH]


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("class", [*RIGHT[1:], ("dog", 0.9, (0, 0, 100, 100))]),
        ("localisation", [*RIGHT[1:], ("cat", 0.9, (50, 0, 150, 100))]),
        ("localisation", [*RIGHT[1:], ("cat", 0.9, (10, 10, 30, 30))]),
        ("duplicate", [("cat", 0.9, (0, 0, 100, 100)), ("cat", 0.8, (0, 0, 90, 90)), *RIGHT[1:]]),
        ("background", [*RIGHT, ("cat", 0.9, (0, 300, 100, 400))]),
        ("missed", RIGHT[1:]),
    ],
)
def test_one_error_has_one_kind_which_alone_has_a_cost(kind, rows):
    found, classes = [Detections.of(*zip(*rows, strict=True))], ["cat", "dog"]
    counts, costs = (
        analyse_errors(found, [TRUTH], classes).kinds,
        costs_of(found, [TRUTH], classes, "voc"),
    )
    assert {each: counts[each] for each in KINDS if counts[each]} == {kind: 1}
    assert [each for each in KINDS if costs[each] > 0] == [kind]


def one_each(scores, hits):
    """Images with one cat and one detection, which is on it or not."""
    boxes = [(0, 0, 100, 100) if hit else (0, 300, 9, 309) for hit in hits]
    found = [Detections.of(["cat"], [s], [box]) for s, box in zip(scores, boxes, strict=True)]
    return found, [TRUTH[:1]] * len(found)


@given(
    st.lists(st.tuples(st.integers(2, 99), st.booleans()), min_size=5, max_size=30),
    st.floats(0.1, 1),
)
def test_a_chosen_threshold_has_the_most_recall_at_that_precision(rows, target):
    scores, hits = np.array(rows).T
    curve = voc.curves(*one_each(scores / 100, hits), ["cat"])["cat"]
    meeting = [hits[scores >= s].sum() for s in scores if hits[scores >= s].mean() >= target]
    threshold = choose_threshold(curve, target, None)["threshold"]
    assert (threshold is None) == (not meeting)
    if meeting:
        shown = hits[scores / 100 > threshold]
        assert (shown.mean() >= target, shown.sum()) == (True, max(meeting))


def test_a_change_too_small_to_show_is_none():
    assert verdict_of({"interval": [0.001, 0.02]}) == "same"


@pytest.mark.parametrize(("lost", "verdict"), [(0, "same"), (1, "within noise"), (12, "worse")])
def test_an_interval_tells_a_change_from_noise(lost, verdict):
    scores = np.linspace(0.9, 0.6, 40)
    (before, objects), (after, _) = (one_each(scores, np.arange(40) >= n) for n in (0, lost))
    sides = Side(before, {"cat": 0.5}), Side(after, {"cat": 0.5})
    cat = compare_sides(*sides, objects, ["cat"])["cat"]
    assert verdict_of(cat["ap50"]) == verdict
    assert cat["recall"]["change"] == pytest.approx(-2.5 * lost)
