"""Learn a dataset's classes in two tasks on a short schedule, print the AP, and draw some results.

python examples/quickstart.py [DATA]
"""

import sys
from itertools import count
from pathlib import Path

import hf_iod
from hf_iod.data.shapes import write_shapes
from hf_iod.display.tables import scores_table


def main(data: str | Path | None) -> None:
    out = next(path for n in count(1) if not (path := Path(f"runs/quickstart-{n}")).exists())
    size = None
    if not data:
        data, size = write_shapes(out / "shapes", {"train": 80, "test": 24}), 384
        print(f"No DATA was given, so {data} was generated: pictures of shapes.", file=sys.stderr)
    report = hf_iod.inspect(data, out=out / "labels.png")
    classes = [
        name for name, n in report["boxes"].items() if n.get("train", 1) > 1 and name != "unknown"
    ]
    half = (len(classes) + 1) // 2
    for names in filter(None, (classes[:half], classes[half:])):
        task = hf_iod.learn(data, out / "model", classes=names, image_size=size, max_steps=120)
        print(f"\nAfter {task['revision']}:\n{scores_table(task['metrics'])}\n")
    *_, last_split = hf_iod.read_dataset(data).values()
    (out / "images").mkdir()
    for index, row in enumerate(last_split.take(min(12, len(last_split)))):
        row["image"].convert("RGB").save(out / "images" / f"{index}.png")
    hf_iod.predict(out / "model", out / "images", out=out / "pictures")
    print(f"The model is in {out / 'model'}, and pictures of its detections in {out / 'pictures'}.")


if __name__ == "__main__":
    try:
        main(sys.argv[1] if len(sys.argv) > 1 else None)
    except hf_iod.HfIodError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
