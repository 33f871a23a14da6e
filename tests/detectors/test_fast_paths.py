"""Each shortcut against the plain way of doing the same."""

from copy import deepcopy
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from hf_iod.detectors import linear
from hf_iod.detectors.adapters import add_lora, lora_parameters
from hf_iod.detectors.winograd import MIN_CHANNELS, WinogradConv, use_winograd

LAYOUTS = [
    torch.randn,
    lambda rows, columns: torch.randn(columns, rows).T,
    lambda rows, columns: torch.randn(rows, 2 * columns)[:, ::2],
    lambda rows, columns: torch.randn(columns).expand(rows, columns),
]


def always_through_onednn():
    available = torch.backends.mkldnn.is_available()
    return patch.multiple(linear, HAS_AVX512=available, MIN_MULTIPLICATIONS=1)


@given(st.tuples(*[st.integers(1, 9)] * 3), *[st.sampled_from(LAYOUTS)] * 2, st.booleans())
def test_fast_linear_is_the_plain_one_in_any_layout(sizes, make_x, make_weight, with_bias):
    torch.manual_seed(sum(sizes))
    x, weight = make_x(*sizes[:2]), make_weight(sizes[2], sizes[1])
    bias = torch.randn(sizes[2]) if with_bias else None
    with always_through_onednn():
        result = linear.fast_linear(x, weight, bias)
    torch.testing.assert_close(result, nn.functional.linear(x, weight, bias))


def test_onednn_layers_keep_a_networks_outputs_and_gradients():
    torch.manual_seed(0)
    convs = nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 1, stride=2), nn.Conv2d(4, 2, 1, padding=1)
    plain = nn.Sequential(*convs, nn.Linear(6, 5)).requires_grad_(False)
    linear.use_onednn_linear(fast := deepcopy(plain))
    assert [type(a) is not type(b) for a, b in zip(fast, plain, strict=True)] == [1, 0, 0, 1]
    maps = torch.randn(2, 3, 6, 8)
    with always_through_onednn():
        torch.testing.assert_close(fast(maps), plain(maps))
        maps.requires_grad_(True)
        gradients = [torch.autograd.grad(each(maps).sum(), maps) for each in (fast, plain)]
    torch.testing.assert_close(*gradients)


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
        with torch.autocast("cpu", torch.bfloat16, enabled=precision), always_through_onednn():
            loss = network(inputs[0]).float().square().sum()
        with always_through_onednn():
            results.append(torch.autograd.grad(loss, inputs))
    torch.testing.assert_close(*results, atol=tolerance, rtol=0)
