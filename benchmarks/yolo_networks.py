"""Writes YOLO11's networks, with random weights, as ONNX files for benchmarks.predict_speed.

Run it in an environment of its own that has ultralytics and onnxscript, which hf-iod never needs:

    YOLO_OFFLINE=1 python benchmarks/yolo_networks.py FOLDER
"""

import sys
from pathlib import Path

import torch
from ultralytics import YOLO

SHAPES_HW = (480, 640), (640, 480)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for size in "nsl":
        network = YOLO(f"yolo11{size}.yaml").model.eval().fuse()
        for height, width in SHAPES_HW:
            network(example := torch.rand(1, 3, height, width))
            path = folder / f"yolo11{size}-{height}x{width}.onnx"
            torch.onnx.export(_BoxesAlone(network).eval(), (example,), path, verbose=False)


class _BoxesAlone(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network(pixels)[0]


if __name__ == "__main__":
    with torch.no_grad():
        main(Path(sys.argv[1]))
