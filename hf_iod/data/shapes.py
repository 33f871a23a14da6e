"""Generated scenes of simple shapes, for trying hf-iod with no dataset at hand."""

import json
import math
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFilter

# Each class's colour, corners, and how far every second corner is drawn in.
SHAPES = {
    "disc": ((215, 60, 50), 40, 1.0),
    "square": ((50, 90, 215), 4, 1.0),
    "triangle": ((45, 165, 75), 3, 1.0),
    "star": ((240, 200, 40), 10, 0.5),
    "hexagon": ((160, 60, 190), 6, 1.0),
    "cog": ((30, 190, 200), 16, 0.7),
}


def write_shapes(
    folder: Path,
    images: Mapping[str, int],
    classes: Sequence[str] = ("disc", "square", "triangle", "star"),
    size_wh: tuple[int, int] = (320, 240),
    seed: int = 0,
    most: int = 3,
) -> Path:
    """Write a COCO dataset with that many images a split, and up to `most` objects an image."""
    draw = random.Random(seed)
    for split, count in images.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        coco: dict[str, list[Any]] = {"images": [], "annotations": []}
        coco["categories"] = [{"id": index, "name": name} for index, name in enumerate(classes)]
        for index in range(count):
            # Every class gets its turn, however few the images.
            names = [classes[index % len(classes)], *draw.choices(classes, k=draw.randrange(most))]
            image, boxes = _scene(names, size_wh, math.ceil(most**0.5), draw)
            image.save(folder / split / (file_name := f"{split}-{index:04}.jpg"), quality=92)
            coco["images"].append({"id": index, "file_name": file_name})
            for name, box in zip(names, boxes, strict=True):
                entry = {"image_id": index, "category_id": classes.index(name), "bbox": box}
                coco["annotations"].append({"id": len(coco["annotations"]) + 1, **entry})
        (folder / split / "_annotations.coco.json").write_text(json.dumps(coco))
    return folder


def _scene(
    names: list[str], size_wh: tuple[int, int], side: int, draw: random.Random
) -> tuple[Image.Image, list[list[float]]]:
    clouds = Image.frombytes("RGB", (6, 5), bytes(draw.randint(120, 170) for _ in range(90)))
    image, boxes = clouds.resize(size_wh, Image.Resampling.BICUBIC), []
    cell_w, cell_h = size_wh[0] / side, size_wh[1] / side
    for name, cell in zip(names, draw.sample(range(side**2), len(names)), strict=True):
        colour, corners, waist = SHAPES[name]
        radius = min(cell_w, cell_h) * draw.uniform(0.32, 0.48)
        x = cell % side * cell_w + draw.uniform(radius, cell_w - radius)
        y = cell // side * cell_h + draw.uniform(radius, cell_h - radius)
        turn, points = draw.uniform(0, math.tau), []
        for corner in range(corners):
            angle, reach = turn + math.tau * corner / corners, radius * (waist if corner % 2 else 1)
            points.append((x + reach * math.cos(angle), y + reach * math.sin(angle)))
        fill = tuple(min(part + draw.randint(-20, 20), 255) for part in colour)
        ImageDraw.Draw(image).polygon(points, fill, outline=(30, 30, 30))
        xs, ys = zip(*points, strict=True)
        boxes.append(
            [round(v, 1) for v in (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))]
        )
    return image.filter(ImageFilter.GaussianBlur(0.5)), boxes
