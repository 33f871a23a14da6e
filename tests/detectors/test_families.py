import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModelForObjectDetection

from hf_iod import ModelError
from hf_iod.detectors.adapters import add_lora, lora_parameters
from hf_iod.detectors.backbone import fold_batch_norms
from hf_iod.detectors.detector import Detector
from tests.support.bases import KINDS, SIZE

pytestmark = pytest.mark.slow

PIXELS = torch.randn(2, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("kind", KINDS)
def test_the_fast_seam_gives_what_the_stock_model_gives(base_of, kind):
    stock = AutoModelForObjectDetection.from_pretrained(base_of(kind)).eval()(PIXELS)
    detector = Detector(base_of(kind), kind)
    queries = detector.transformer(detector.backbone(PIXELS))
    scores = stock.logits.softmax(-1)[..., :-1] if kind == "detr" else stock.logits.sigmoid()
    assert not any("BatchNorm" in type(module).__name__ for module in detector.backbone.modules())
    torch.testing.assert_close(queries.boxes, stock.pred_boxes, atol=1e-3, rtol=0)
    torch.testing.assert_close(queries.base_logits.sigmoid(), scores, atol=1e-3, rtol=0)


def test_folding_keeps_trained_statistics():
    network = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3, bias=False), torch.nn.BatchNorm2d(4, momentum=1)
    )
    network(PIXELS * 3 + 1)
    expected = network.eval()(PIXELS)
    fold_batch_norms(network)
    assert isinstance(network[1], torch.nn.Identity)
    torch.testing.assert_close(network(PIXELS), expected)


def test_a_frozen_adapter_is_merged_without_touching_the_base(base_of):
    detector = Detector(base_of("detr"), "detr")
    maps, fork = detector.backbone(PIXELS), detector.transformer.fork()
    plain = detector.transformer(maps).hidden
    add_lora(fork, "test", 2, fork.projections)
    assert torch.equal(fork(maps).hidden, plain)
    for weight in lora_parameters(fork):
        weight.normal_(0, 0.2)
    merged = fork(maps).hidden
    assert not torch.allclose(merged, plain, atol=0.01)
    assert torch.equal(detector.transformer(maps).hidden, plain)
    torch.testing.assert_close(merged, fork.requires_grad_(True)(maps).hidden, atol=1e-4, rtol=0)


def test_threads_do_not_share_a_call(base_of):
    detector = Detector(base_of("two-stage"), "two-stage")
    maps = detector.backbone(PIXELS)

    def boxes(sign):
        return detector.transformer(maps, lambda tokens, own: sign * own).boxes

    expected = {sign: boxes(sign) for sign in (1, -1)}
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(boxes, [1, -1] * 8))
    assert not torch.equal(*expected.values())
    assert all(
        torch.equal(got, expected[sign]) for got, sign in zip(results, [1, -1] * 8, strict=True)
    )


def test_an_unsupported_base_is_refused_by_name(base_of, tmp_path):
    folder = shutil.copytree(base_of("detr"), tmp_path / "base")
    (folder / "config.json").write_text(json.dumps({"model_type": "yolos"}))
    with pytest.raises(ModelError, match=r"'some/base' is of type 'yolos'.*d_fine"):
        Detector(folder, "some/base")
