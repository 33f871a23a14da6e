"""Small detectors of every family, trained from nothing on generated shapes."""

import tempfile
from pathlib import Path

import torch
import transformers as tf
from torch.nn.functional import cross_entropy

from hf_iod.data.reading import read_corpus
from hf_iod.data.shapes import write_shapes
from hf_iod.detectors.detector import FAMILIES
from hf_iod.detectors.input_format import InputFormat
from hf_iod.media.images import load_image
from hf_iod.training.batches import Target, target_of
from hf_iod.training.losses import match, set_loss, sum_losses

SIZE = 96
BASE_CLASSES = ["hexagon", "cog"]
KINDS = ["detr", "deformable", "two-stage", "rt_detr", "rt_detr_v2", "d_fine"]
TWO_STAGE = KINDS[2:]
_STAGES = ["stage2", "stage3", "stage4"]
_TRANSFORMER = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
    "num_queries": 12,
    "dropout": 0.0,
    "id2label": dict(enumerate(BASE_CLASSES)),
}


def config_of(kind):
    resnet = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 16], "depths": [1] * 4}
    resnet |= {"layer_type": "basic", "out_features": _STAGES}
    if kind == "detr":
        resnet["out_features"] = ["stage1", "stage2", "stage3"]
        return tf.DetrConfig(backbone_config=tf.ResNetConfig(**resnet), **_TRANSFORMER)
    if kind in ("deformable", "two-stage"):
        stages = dict.fromkeys(("two_stage", "with_box_refine"), kind == "two-stage")
        return tf.DeformableDetrConfig(
            backbone_config=tf.ResNetConfig(**resnet),
            num_feature_levels=3,
            two_stage_num_proposals=12,
            **stages,
            **_TRANSFORMER,
        )
    widths = {"encoder_in_channels": [16] * 3, "decoder_in_channels": [32] * 3}
    return tf.AutoConfig.for_model(
        kind,
        backbone_config=tf.RTDetrResNetConfig(**resnet),
        encoder_hidden_dim=32,
        hidden_expansion=0.25,
        num_denoising=0,
        **widths,
        **_TRANSFORMER,
    )


def pretrain(kind, folder, steps=90, most=1):
    """Its own head only finds shapes. Another, thrown away, makes its features tell them apart."""
    torch.manual_seed(int(kind == "rt_detr_v2"))  # at 0, that family's training collapses
    network = tf.AutoModelForObjectDetection.from_config(config_of(kind)).eval()
    stem, form = network.model.backbone, InputFormat(SIZE)
    for layer in network.modules():  # the library's start is too faint to pass frozen BatchNorms
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        elif isinstance(layer, torch.nn.Embedding):
            torch.nn.init.normal_(layer.weight, std=3)
        elif isinstance(layer, torch.nn.Linear) and layer.weight.any():
            torch.nn.init.xavier_uniform_(layer.weight)
    namer = torch.nn.Linear(32, 6)
    transformer = FAMILIES[network.config.model_type](network)
    pixels, targets = _scenes(form, most)
    with torch.no_grad():
        maps = stem.model(pixels).feature_maps
        norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
        for norm in norms:  # one pass sets their statistics, or the signal fades on its way
            norm.train().momentum = 1
        transformer([level[:64] for level in maps])
        network.eval()
    optimizer = torch.optim.AdamW([*network.parameters(), *namer.parameters()], 3e-3, foreach=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps, pct_start=0.1)
    for _ in range(steps):
        batch = torch.randint(len(targets), (16,))
        queries = transformer([level[batch] for level in maps])
        _loss(queries, [targets[i] for i in batch], namer).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    network.model.backbone = stem
    network.save_pretrained(folder)
    return folder


def _scenes(form, most):
    names = ["disc", "square", "triangle", "star", *BASE_CLASSES]
    with tempfile.TemporaryDirectory() as scratch:
        data = write_shapes(Path(scratch), {"train": 240}, names, (SIZE, SIZE), seed=99, most=most)
        samples = read_corpus(data).splits["train"]
        pixels = torch.stack([form.normalize(form.resize(load_image(s.image))) for s in samples])
    columns = {name: column for column, name in enumerate(names)}
    return pixels, [target_of(sample, columns, torch.device("cpu")) for sample in samples]


def _loss(queries, targets, namer):
    matches = match(
        namer(queries.hidden).detach() + queries.objectness[..., None], queries.boxes, targets
    )
    parts = [
        {"names": cross_entropy(matches.of(namer(queries.hidden)), matches.labels, reduction="sum")}
    ]
    targets = [Target(torch.zeros_like(target.labels), target.boxes) for target in targets]
    for layer in [*queries.earlier_layers, queries]:
        parts.append(set_loss(layer.objectness[..., None], layer.boxes, targets))
    if queries.tokens is not None:
        parts.append(set_loss(queries.token_ranking[..., None], queries.token_boxes, targets))
    return sum(sum_losses(parts, len(targets)).values())


def tiny_dinov2(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 112}
    tf.Dinov2Model(tf.Dinov2Config(initializer_range=0.2, **sizes)).save_pretrained(folder)
    return folder


def tiny_pvt(folder):
    torch.manual_seed(0)
    sizes = {"hidden_sizes": [8, 16, 16, 16], "depths": [1] * 4, "num_attention_heads": [1] * 4}
    tf.PvtV2ForImageClassification(tf.PvtV2Config(**sizes)).save_pretrained(folder)
    return folder


def tiny_timm(folder):
    import timm

    torch.manual_seed(0)
    network = timm.create_model("test_resnet")
    folder.mkdir(parents=True, exist_ok=True)
    timm.models.save_for_hf(network, folder, safe_serialization=True)
    return folder
