"""Each shortcut against the plain way of doing the same."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import interpolate
from torchvision.ops import nms

from hf_iod.boxes import box_iou
from hf_iod.detectors.adapters import add_lora, lora_parameters
from hf_iod.methods.append_only.dinov2 import _crops
from hf_iod.modeling.nms import greedy_nms


@given(st.integers(0, 10**6), st.integers(1, 200))
def test_suppression_is_torchvisions(seed, count):
    torch.manual_seed(seed)
    corners, scores = torch.rand(count, 2), torch.rand(count)
    boxes = torch.cat([corners, corners + 0.3], 1)
    kept = greedy_nms(scores, box_iou(boxes, boxes) > 0.4).nonzero()[:, 0]
    assert kept.tolist() == sorted(nms(boxes, scores, 0.4).tolist())


@given(st.tuples(*[st.integers(0, 19)] * 2, *[st.integers(1, 30)] * 2))
def test_a_crop_is_cut_and_resized(box):
    (x, y, w, h), colours = box, torch.rand(3, 50, 60, generator=torch.Generator().manual_seed(0))
    corners = torch.tensor([[x, y, x + w, y + h]]) / torch.tensor([60, 50] * 2)
    crop = colours[None, :, y : y + h, x : x + w].double()
    expected = interpolate(crop, 14, mode="bilinear", antialias=True).float()
    torch.testing.assert_close(_crops(colours, corners, 14), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("precision", "tolerance"), [(False, 1e-4), (True, 0.3)])
def test_a_merged_adapter_gets_pefts_own_gradients(precision, tolerance):
    results = []
    for gated in (True, False):  # a gated adapter is PEFT's layer as it comes
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(6, 9), nn.ReLU(inplace=True), nn.Linear(9, 4))
        add_lora(network, "test", 3, "0|2", gated)
        inputs = [torch.randn(2, 5, 6), *(w.normal_(0, 0.3) for w in lora_parameters(network))]
        for tensor in inputs:
            tensor.requires_grad_(True)
        with torch.autocast("cpu", torch.bfloat16, enabled=precision):
            loss = network(inputs[0]).float().square().sum()
        results.append(torch.autograd.grad(loss, inputs))
    torch.testing.assert_close(*results, atol=tolerance, rtol=0)
