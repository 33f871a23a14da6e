"""Time and peak memory as a dataset grows, each measured in a process of its own. Linux only.

Options after DATA go to `learn`.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from hf_iod.data.reading import read_corpus

COMMAND = sys.executable, "-m", "hf_iod"


def measure(name: str, *command: object) -> None:
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{name} failed")
    print(
        f"{name}: {time.perf_counter() - began:.0f} s, {usage.ru_maxrss / 2**20:.2f} GB", flush=True
    )


def write_coco_sized(folder: Path, images: int = 118_000, boxes: int = 860_000) -> None:
    """As many entries as train2017, with polygons of about its length; the images are links."""
    Image.new("RGB", (640, 480)).save(folder / "blank", "JPEG")
    (folder / "train").mkdir()
    for index in range(images):
        (folder / "train" / f"{index}.jpg").symlink_to(folder / "blank")
    draw = random.Random(0)
    polygon = json.dumps([[round(draw.uniform(0, 480), 2) for _ in range(54)]])
    head = {
        "images": [
            {"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 480} for i in range(images)
        ],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(80)],
    }
    with (folder / "instances_train.json").open("w") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        for index in range(boxes):
            box = [round(draw.uniform(1, 230), 2) for _ in range(4)]
            entry = {
                "id": index,
                "image_id": index % images,
                "category_id": index % 80,
                "bbox": box,
            }
            entry |= {"area": box[2] * box[3], "iscrowd": 0}
            file.write(f'{"," * (index > 0)}{json.dumps(entry)[:-1]}, "segmentation": {polygon}}}')
        file.write("]}")


def write_copies(data: str, folder: Path, copies: int) -> None:
    """Each copy of an image has its own quality, so that no cache can take it for another."""
    corpus = read_corpus(data)
    for split, samples in corpus.splits.items():
        (folder / split).mkdir(parents=True)
        images, annotations = [], []
        for index, sample in enumerate(samples * copies):
            with Image.open(str(sample.image)) as image:
                image.convert("RGB").save(
                    folder / split / f"{index}.jpg", quality=90 - index // len(samples)
                )
            images.append({"id": index, "file_name": f"{index}.jpg"})
            annotations += [
                {"image_id": index, "category_id": b.name, "bbox": b[1:5], "difficult": b.difficult}
                for b in sample.boxes
            ]
        categories = [{"id": name, "name": name} for name in corpus.classes]
        labels = {"images": images, "annotations": annotations, "categories": categories}
        (folder / split / "labels.json").write_text(json.dumps(labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", help="learn and evaluate on it, and on ten times its images"
    )
    args, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not args.data:
            write_coco_sized(Path(scratch))
            measure(
                "reading 118,000 images and 860,000 boxes",
                *COMMAND,
                "inspect",
                scratch,
                "--out",
                scratch,
            )
        for copies in (1, 10) if args.data else ():
            data, model = Path(scratch, f"data-{copies}"), Path(scratch, f"model-{copies}")
            write_copies(args.data, data, copies)
            measure(f"learn, {copies} x", *COMMAND, "learn", data, model, *options)
            measure(f"evaluate, {copies} x", *COMMAND, "evaluate", model, data)


if __name__ == "__main__":
    main()
