import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from hf_iod.boxes import box_ioa, box_iou, cxcywh_to_xyxy, xyxy_to_cxcywh


@pytest.mark.parametrize("convert", [torch.Tensor.clone, torch.Tensor.numpy])
@given(seed=st.integers(0, 10**6), count=st.integers(0, 6))
def test_arrays_and_tensors_agree_with_torchvision(convert, seed, count):
    boxes = torch.rand(count + 3, 4, generator=torch.Generator().manual_seed(seed)) + 0.01
    corners = ops.box_convert(boxes, "cxcywh", "xyxy")
    first, second = convert(corners[:count]), convert(corners[count:])
    torch.testing.assert_close(cxcywh_to_xyxy(convert(boxes)), convert(corners))
    torch.testing.assert_close(xyxy_to_cxcywh(convert(corners)), convert(boxes))
    torch.testing.assert_close(
        box_iou(first, second), convert(ops.box_iou(corners[:count], corners[count:]))
    )


def test_intersection_over_area_and_boxes_of_no_area():
    small, large = torch.tensor([[[1.0, 1, 3, 2]], [[2, 0, 6, 4]]])
    assert (box_ioa(small, large).item(), box_ioa(large, small).item()) == (0.5, 1 / 16)
    assert box_iou(torch.zeros(1, 4), torch.zeros(1, 4)).item() == 0
