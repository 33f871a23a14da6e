import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from hf_iod.methods.postprocess import MAX_UNKNOWN_SHOWN, UNKNOWN_LABEL, detect, on_top

HERE, NEARLY_HERE, THERE = [0.3, 0.3, 0.2, 0.2], [0.305, 0.3, 0.2, 0.2], [0.8, 0.8, 0.2, 0.2]


def shown(scores, boxes, tasks, threshold=0.5):
    found = detect(
        torch.tensor(scores).logit(), torch.tensor(boxes), torch.tensor(tasks), None, threshold
    )
    return found.labels.tolist()


@pytest.mark.parametrize(
    ("scores", "boxes", "tasks", "labels"),
    [
        (
            [[0.99, 0], [0, 0.7]],
            [HERE, NEARLY_HERE],
            [1, 2],
            [1],
        ),  # the newer class, across branches
        ([[0.99, 0.3]], [HERE], [1, 2], [0]),  # but only where it is sure
        ([[0.99, 0], [0, 0.95]], [HERE, [0.35, 0.3, 0.2, 0.2]], [0, 1], [1]),  # a base's loose box
        ([[0.9, 0.8]], [HERE], [1, 1], [0]),
        ([[0.99, 0], [0, 0.7]], [HERE, THERE], [1, 2], [0, 1]),
        ([[0.9], [0.8]], [HERE, NEARLY_HERE], [1], [0]),
        ([[0.9], [0.8]], [HERE, NEARLY_HERE], [0], [0, 0]),  # a base's own output is left alone
    ],
)
def test_an_object_gets_one_label(scores, boxes, tasks, labels):
    assert shown(scores, boxes, tasks) == shown(scores, boxes, tasks, 0.1) == labels


@given(st.integers(0, 10**6), st.floats(0.1, 0.9))
def test_what_is_shown_is_few_and_apart(seed, threshold):
    draw = torch.Generator().manual_seed(seed)
    logits, unknown = (
        torch.randn(60, 3, generator=draw) * 3 - 5,
        torch.randn(60, generator=draw) * 3,
    )
    boxes = torch.rand(60, 4, generator=draw) * torch.tensor([1, 1, 0.4, 0.4]) + 0.01
    found = detect(logits, boxes, torch.tensor([1, 1, 2]), unknown, threshold)
    known, flagged = (
        found.boxes[(found.labels == UNKNOWN_LABEL) == kind] for kind in (False, True)
    )
    assert (found.scores > threshold).all()
    assert (box_iou(known, known).triu(1) <= 0.7).all()
    assert len(flagged) <= MAX_UNKNOWN_SHOWN
    assert not on_top(flagged, known).any()
    assert torch.equal(known, detect(logits, boxes, torch.tensor([1, 1, 2]), None, threshold).boxes)
