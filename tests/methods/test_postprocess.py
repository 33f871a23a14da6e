from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_iod.boxes import box_iou
from hf_iod.modeling.postprocess import (
    MAX_UNKNOWNS_SHOWN,
    UNKNOWN_LABEL,
    best_pairs,
    lies_on,
    postprocess,
)

HERE, NEARLY_HERE, THERE = [0.3, 0.3, 0.2, 0.2], [0.305, 0.3, 0.2, 0.2], [0.8, 0.8, 0.2, 0.2]


def output_of(logits, boxes, unknown_logits=None, weights=None, base=False):
    output = {
        "logits": logits,
        "pred_boxes": boxes,
        "unknown_logits": logits[:, 0] if unknown_logits is None else unknown_logits,
        "score_weights": torch.ones_like(logits) if weights is None else weights,
        "is_base_class": torch.full(logits.shape[1:], base),
    }
    return {key: value[None] for key, value in output.items()}


def random_output(seed):
    draw = torch.Generator().manual_seed(seed)
    logits, unknown = (
        torch.randn(60, 3, generator=draw) * 3 - 5,
        torch.randn(60, generator=draw) * 3,
    )
    boxes = torch.rand(60, 4, generator=draw) * torch.tensor([1, 1, 0.4, 0.4]) + 0.01
    return output_of(logits, boxes, unknown)


@pytest.mark.parametrize(
    ("scores", "boxes", "more", "labels"),
    [
        ([[0.99, 0], [0, 0.7]], [HERE, NEARLY_HERE], {}, [0]),
        ([[0.99, 0.7]], [HERE], {"weights": torch.tensor([[0.2, 1]])}, [1]),
        ([[0.99, 0], [0, 0.7]], [HERE, THERE], {}, [0, 1]),
        ([[0.9], [0.8]], [HERE, NEARLY_HERE], {}, [0]),
        ([[0.9], [0.8]], [HERE, NEARLY_HERE], {"base": True}, [0, 0]),
        ([[0.0]], [HERE], {}, []),
    ],
)
def test_an_object_gets_one_label(scores, boxes, more, labels):
    output = output_of(torch.tensor(scores).logit(), torch.tensor(boxes), **more)
    assert [postprocess(output, 0, t).labels.tolist() for t in (0.5, 0.1)] == [labels] * 2


def test_the_papers_best_pairs_suppress_nothing():
    output = {
        "logits": torch.tensor([[[3.0, 2.0], [2.5, -9.0]]]),
        "score_weights": torch.ones(1, 2, 2),
        "pred_boxes": torch.full((1, 2, 4), 0.5),
        "unknown_logits": torch.tensor([[-9.0, 2.2]]),
    }
    assert best_pairs(output, 0, 3, unknown=False).labels.tolist() == [0, 0, 1]
    assert best_pairs(output, 0, 3, unknown=True).labels.tolist() == [0, 0, -1]


def test_a_crowd_of_300_is_kept():
    cells = torch.tensor(list(product(range(20), range(16))))[:300]
    boxes = torch.cat([(cells + 0.5) / 20, torch.full((300, 2), 0.04)], 1).repeat(2, 1)
    assert len(postprocess(output_of(torch.full((600, 1), 3.0), boxes), 0, 0.5).scores) == 300


@given(st.integers(0, 10**6), st.floats(0, 1), st.floats(0, 1))
def test_a_lower_threshold_only_adds_detections(seed, first, second):
    more, fewer = (postprocess(random_output(seed), 0, t, True) for t in sorted((first, second)))
    assert all(
        torch.equal(vars(more)[key][: len(value)], value) for key, value in vars(fewer).items()
    )


@given(st.integers(0, 10**6), st.floats(0.1, 0.9))
def test_what_is_shown_is_few_and_apart(seed, threshold):
    found = postprocess(random_output(seed), 0, threshold, unknown=True)
    is_unknown = found.labels == UNKNOWN_LABEL
    known, flagged = found.boxes_xyxy[~is_unknown], found.boxes_xyxy[is_unknown]
    assert (found.scores > threshold).all()
    assert (box_iou(known, known).triu(1) <= 0.7).all()
    assert len(flagged) <= MAX_UNKNOWNS_SHOWN
    assert not lies_on(flagged, known[found.scores[~is_unknown] > 0.5]).any()
    assert torch.equal(known, postprocess(random_output(seed), 0, threshold).boxes_xyxy)


def test_faint_unknowns_that_are_not_shown_keep_their_rank_among_known_classes():
    boxes = torch.tensor([[(index + 0.5) / 30, 0.5, 0.02, 0.02] for index in range(30)])
    known, unknown = torch.full((30, 1), 0.02).logit(), torch.linspace(0.08, 0.05, 30).logit()
    found = postprocess(output_of(known, boxes, unknown), 0, unknown=True)
    assert (found.labels[:30] == UNKNOWN_LABEL).all()
