"""Each shortcut against the plain way of doing the same."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from hf_iod.detectors.adapters import add_lora, lora_parameters
from hf_iod.detectors.winograd import MIN_CHANNELS, WinogradConv, use_winograd


@given(st.integers(1, 2), st.integers(13, 22), st.integers(13, 22), st.booleans())
def test_winograd_is_the_convolution(batch, height, width, bias):
    torch.manual_seed(height)
    conv, maps = nn.Conv2d(5, 3, 3, padding=1, bias=bias), torch.randn(batch, 5, height, width)
    expected = conv(maps)
    conv.forward = None
    torch.testing.assert_close(WinogradConv(conv)(maps), expected, atol=1e-4, rtol=0)


def test_half_precision_is_left_to_the_plain_convolution():
    conv, maps = nn.Conv2d(5, 3, 3, padding=1), torch.randn(1, 5, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(WinogradConv(conv)(maps), conv(maps))


def test_only_plain_wide_convolutions_are_wrapped():
    plain = {"in_channels": MIN_CHANNELS, "out_channels": MIN_CHANNELS, "kernel_size": 3}
    changes = [{}, {"stride": 2}, {"dilation": 2}, {"groups": 2}, {"kernel_size": 5}]
    changes += [{"padding": 0}, {"in_channels": 3}]
    network = nn.Sequential(*(nn.Conv2d(**plain | {"padding": 1} | each) for each in changes))
    use_winograd(network)
    assert [type(layer) for layer in network] == [WinogradConv] + [nn.Conv2d] * 6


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
