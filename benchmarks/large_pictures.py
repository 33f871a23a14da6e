"""Large pictures: mosaics of 4 x 4 held-out images, beside the same images one by one."""

import argparse
import random
import tempfile
import time
from pathlib import Path

from PIL import Image

import hf_iod
from benchmarks.training_split import training_images_only
from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Box, Corpus, Sample
from hf_iod.data.splits import partition
from hf_iod.media.images import load_image

GRID = 4


def mosaics(samples: list[Sample], folder: Path) -> list[Sample]:
    """No image is resized, so a mosaic has gaps where their shapes differ."""
    folder.mkdir(parents=True, exist_ok=True)
    results = []
    for start in range(0, len(samples) - GRID**2 + 1, GRID**2):
        members = samples[start : start + GRID**2]
        width, height = map(max, zip(*(sample.size_wh for sample in members), strict=True))
        picture, boxes = Image.new("RGB", (GRID * width, GRID * height), "grey"), list[Box]()
        for index, sample in enumerate(members):
            x, y = index % GRID * width, index // GRID * height
            picture.paste(load_image(sample.image), (x, y))
            boxes += [box._replace(x=box.x + x, y=box.y + y) for box in sample.boxes]
        picture.save(path := folder / f"{start}.jpg", quality=95)
        results.append(Sample(path, picture.size, tuple(boxes)))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("model", help="a model of DATA; if there is none, one is taught on mosaics")
    parser.add_argument("--mosaics", type=int, default=6)
    parser.add_argument("--tile", default="auto", help="for a model that was not taught on tiles")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--training-images", action="store_true", help="for choosing settings")
    args = parser.parse_args()
    tune_allocator()
    corpus = (training_images_only if args.training_images else read_corpus)(args.data)
    parts = partition(corpus, ["train"])
    train, test = (
        random.Random(0).sample(each, len(each)) for each in (parts.train, parts.held_out)
    )

    def report(title: str, samples: list[Sample], tile: str = "auto") -> None:
        start, data = time.process_time(), Corpus(title, {"test": samples}, corpus.classes)
        ap50 = hf_iod.evaluate(args.model, data, split="test", tile=tile)["map50"]
        seconds = (time.process_time() - start) / len(samples)
        print(
            f"{len(samples)} {title}, --tile {tile}: AP50 {ap50:.1f}, {seconds:.1f} s each",
            flush=True,
        )

    with tempfile.TemporaryDirectory() as home:
        if not Path(args.model).exists():
            taught = Corpus(
                "mosaics", {"train": mosaics(train, Path(home, "train"))}, corpus.classes
            )
            hf_iod.learn(taught, args.model, holdout=0, image_size=args.image_size)
        if members := test[: args.mosaics * GRID**2]:
            report("images", members, "off")
            large = mosaics(members, Path(home, "mosaics"))
            for tile in ("off", args.tile):
                report("mosaics", large, tile)


if __name__ == "__main__":
    main()
