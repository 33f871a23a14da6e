"""Apple's MPS has no float64. This follows, on a CPU, which tensors would be on the device."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import hf_iod
from hf_iod.methods import METHODS
from tests.support.tools import EXPERT, FIRST, learn, learn_two_tasks


def is_on_device(value):
    return getattr(value, "would_be_on_device", False)


class WithoutFloat64(TorchFunctionMode):
    """`.to(a device)` moves a tensor there, `.cpu()` back, and a result is where its inputs are."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        on_device = any(map(is_on_device, tree_leaves((args, kwargs))))
        on_device &= (kwargs or {}).get("device") != "cpu"
        if function in (torch.Tensor.cpu, torch.Tensor.to):
            target = args[1] if len(args) > 1 else None
            if not isinstance(target, torch.dtype):
                on_device = isinstance(target, torch.device) or is_on_device(target)
                result = result.view_as(result)
        if on_device and function is not torch.Tensor.__setitem__:
            for tensor in (each for each in tree_leaves(result) if isinstance(each, torch.Tensor)):
                assert tensor.dtype != torch.float64, f"{function} makes float64 on the device"
                tensor.would_be_on_device = True
        return result


def test_the_check_tells_the_device_from_the_cpu():
    with WithoutFloat64():
        moved = torch.ones(2).to(torch.device("cpu")) + 1
        assert moved.cpu().double().sum() == 4
        with pytest.raises(AssertionError, match="float64"):
            moved.double()


@pytest.mark.parametrize("method", METHODS)
def test_learning_and_predicting_keep_float64_off_the_device(
    shapes, base, second_look, tmp_path, method
):
    with WithoutFloat64():
        if method == "append-only":
            options = {"second_look": second_look, "keep_base_classes": True}
            learn(shapes, tmp_path, base, classes=FIRST, **options)
            learn(shapes, tmp_path, base, **EXPERT | options)
            learn(shapes, tmp_path, base, update="disc", **options)
        else:
            learn_two_tasks(shapes, tmp_path, base, method, max_steps=2, head_steps=2)
        assert hf_iod.predict(tmp_path, next(shapes.glob("test/*.jpg")), unknown=True, threshold=0)
