"""After `hf-iod learn RACCOON MODEL --keep-base-classes`: did the base's classes come to harm?"""

import argparse

import torch
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import hf_iod
from hf_iod.images import load_image
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Sample
from hf_iod.data.splits import partition
from hf_iod.hub.loading import open_history
from hf_iod.detections import Detections, overlaps
from hf_iod.metrics.scores import score_detections


@torch.no_grad()
def stock_detections(base: str, longest_side: int, samples: list[Sample]) -> list[Detections]:
    model = AutoModelForObjectDetection.from_pretrained(base).eval()
    size = {"shortest_edge": longest_side, "longest_edge": longest_side}
    processor, results = AutoImageProcessor.from_pretrained(base, size=size), []
    for sample in samples:
        output = model(**processor(load_image(sample.image), return_tensors="pt"))
        [found] = processor.post_process_object_detection(output, 0, [sample.size_wh[::-1]])
        names = [model.config.id2label[label] for label in found["labels"].tolist()]
        results.append(Detections.of(names, found["scores"], found["boxes"]))
    return results


def shown(model: str, samples: list[Sample]) -> list[Detections]:
    results = hf_iod.predict(model, [sample.image for sample in samples])
    return [Detections.from_json(result["detections"]) for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "raccoon", "coco", "voc"):
        parser.add_argument(name)
    args = parser.parse_args()
    manifest = open_history(args.model, None).manifest
    [name] = manifest.tasks[-1].classes

    pets = [
        s
        for s in partition(read_corpus(args.voc), ["train"]).held_out
        if s.only({"cat", "dog"}).boxes
    ]
    mistaken = sum(name in found.labels for found in shown(args.model, pets))
    print(f"cat and dog images that show a {name}: {mistaken} of {len(pets)}", flush=True)

    own, found_once, found_twice = partition(read_corpus(args.raccoon), ["train"]).held_out, 0, 0
    for sample, found in zip(own, shown(args.model, own), strict=True):
        for box in sample.boxes:
            labels = found.labels[
                overlaps(found.boxes_xyxy, Detections.of([""], [1], box.xyxy).boxes_xyxy)[:, 0]
                > 0.5
            ]
            found_once += name in labels
            found_twice += name in labels and len(set(labels)) > 1
    objects = sum(len(sample.boxes) for sample in own)
    print(
        f"held-out objects shown as {name}: {found_once} of {objects}; "
        f"also as something else: {found_twice}",
        flush=True,
    )

    coco = read_corpus(args.coco)
    samples = partition(coco, ["train"]).held_out
    stock = stock_detections(manifest.base.id, manifest.input_format.longest_side, samples)
    for side, scores in {
        "the stock base": score_detections(stock, [s.boxes for s in samples], coco.classes, "coco"),
        "this model": hf_iod.evaluate(args.model, coco, ap="coco"),
    }.items():
        print(f"COCO AP of {side}: {scores['map']:.2f} (AP50 {scores['map50']:.2f})")


if __name__ == "__main__":
    main()
