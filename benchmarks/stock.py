"""The baselines of the speed benchmark: what a user would write with transformers and PEFT."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader
from transformers import AutoImageProcessor, AutoModelForObjectDetection, pipeline

from hf_iod.data.records import Sample
from hf_iod.detections import Detections
from hf_iod.media.images import load_image
from hf_iod.metrics.scores import score_detections
from hf_iod.training.batches import normalized_boxes

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SIZE = {"shortest_edge": 640, "longest_edge": 640}
BATCH = 2  # as in `learn`


def detector(base: str) -> Any:
    processor = AutoImageProcessor.from_pretrained(base, size=SIZE)
    return pipeline("object-detection", model=base, image_processor=processor, device=DEVICE)


def taking_turns(
    works: Sequence[Callable[[list[str]], Any]], paths: list[str], count: int = 2
) -> list[float]:
    """Seconds an image for each of `works`. They take `count` turns, so conditions are alike."""
    turns = [paths[:3], *(paths[start::count] for start in range(count))]  # the first only warms up
    times = [[seconds(partial(work, turn)) for work in works] for turn in turns][1:]
    return [sum(column) / len(paths) for column in zip(*times, strict=True)]


class Trainer:
    """Fine-tuning as DETR was trained, its first stage frozen; or, with a `rank`, LoRA alone."""

    def __init__(self, base: str, classes: list[str], rank: int | None = None) -> None:
        self.classes, self.processor = classes, AutoImageProcessor.from_pretrained(base, size=SIZE)
        torch.manual_seed(0)
        labels = {"id2label": dict(enumerate(classes)), "ignore_mismatched_sizes": True}
        self.model = AutoModelForObjectDetection.from_pretrained(base, **labels)
        for name, weight in self.model.model.backbone.named_parameters():
            weight.requires_grad_(any(f"layer{stage}" in name for stage in (2, 3, 4)))
        if rank:
            pattern = r".*\.(encoder|decoder)\..*\.(\w_proj|fc\d)"
            inject_adapter_in_model(
                LoraConfig(r=rank, lora_alpha=rank, target_modules=pattern), self.model
            )
            self.model.class_labels_classifier.requires_grad_(True)
        weights = [(n, p) for n, p in self.model.to(DEVICE).named_parameters() if p.requires_grad]
        groups = [
            {"params": [p for name, p in weights if ("backbone" in name) == inside], "lr": lr}
            for inside, lr in ((True, 1e-5), (False, 1e-4))
        ]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=1e-4, fused=True)

    def step(self, batch: Sequence[Sample]) -> None:
        inputs = self.processor([load_image(s.image) for s in batch], return_tensors="pt").to(
            DEVICE
        )
        labels = [
            {
                "class_labels": torch.tensor([self.classes.index(b.name) for b in s.boxes])
                .long()
                .to(DEVICE),
                "boxes": normalized_boxes(s).to(DEVICE),
            }
            for s in batch
        ]
        with torch.autocast("cuda", torch.bfloat16, enabled=DEVICE.type == "cuda"):
            self.model.train()(**inputs, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def train_for(self, seconds: float, samples: list[Sample]) -> int:
        """The rates fall in a line to zero, as Trainer's do. Returns the number of steps."""
        end, steps = time.monotonic() + seconds, 0
        schedule = LambdaLR(self.optimizer, lambda _: max(end - time.monotonic(), 0) / seconds)
        while True:
            for batch in DataLoader(samples, BATCH, shuffle=True, collate_fn=list):
                if time.monotonic() > end:
                    return steps
                self.step(batch)
                schedule.step()
                steps += 1

    @torch.no_grad()
    def map50(self, samples: list[Sample]) -> float:
        results = []
        for sample in samples:
            inputs = self.processor(load_image(sample.image), return_tensors="pt").to(DEVICE)
            output = self.model.eval()(**inputs)
            [found] = self.processor.post_process_object_detection(
                output, 0, [sample.size_wh[::-1]]
            )
            names = [self.classes[label] for label in found["labels"].tolist()]
            results.append(Detections.of(names, found["scores"].cpu(), found["boxes"].cpu()))
        return score_detections(results, [s.boxes for s in samples], self.classes)["map50"]


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began
