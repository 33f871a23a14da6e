"""Dual-Path's replay on a small two-stage Deformable DETR, trained here on generated scenes."""

import tempfile
from pathlib import Path

import hf_iod
from hf_iod.data.shapes import write_shapes
from hf_iod.display.tables import figure, table
from tests.support.bases import SIZE, pretrain

SCHEDULE = {"batch_size": 8, "max_steps": 100, "lr": 1e-3, "head_lr": 0.05, "rank": 4}


def main(home: Path) -> None:
    base = pretrain("two-stage", home / "base", steps=400, most=3)
    data = write_shapes(home / "data", {"train": 200, "test": 100}, size_wh=(SIZE, SIZE))
    options = {"base": base, "method": "dual-path", "image_size": SIZE, "tasks": "2-2", **SCHEDULE}
    rows = [["replay", "old, after task 1", "old", "new", "all"]]
    for replay in ("both", "none"):
        first, last = hf_iod.benchmark(data, out=home / replay, replay=replay, **options)["tasks"]
        values = first["old"], last["old"], last["new"], last["map50"]
        rows.append([replay, *(figure("", value) for value in values)])
    print(table(rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
