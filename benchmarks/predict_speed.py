"""Trained models' speed beside YOLO11's networks in the same runtime, decoding included.

A MODEL may end in `@REVISION` and `:PRECISION`, as in model@task-1:int8. YOLO is the folder that
benchmarks/yolo_networks.py wrote. Its random weights find nothing, so its NMS costs nothing.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import hf_iod
from benchmarks import stock
from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus
from hf_iod.data.splits import partition, subsample
from hf_iod.detectors.conversion import has_bf16, openvino

SIZES_WH = (640, 480), (480, 640)


def yolo(folder: Path, size: str, int8: bool) -> Callable[[list[str]], object]:
    """With fixed shapes, which suit it best, and in bf16 where the CPU has that."""
    core, requests = openvino().Core(), {}
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_HYPER_THREADING": True}
    for width, height in SIZES_WH:
        graph = core.read_model(folder / f"yolo11{size}-{height}x{width}.onnx")
        if int8:
            import nncf

            noise = np.random.default_rng(0).random((1, 3, height, width), np.float32)
            graph = nncf.quantize(
                graph, nncf.Dataset([noise]), subset_size=1, fast_bias_correction=True
            )
        compiled = core.compile_model(graph, "CPU", settings | {"ENABLE_CPU_PINNING": False})
        requests[width, height] = compiled.create_infer_request()

    def detect(path: str) -> np.ndarray:
        image = Image.open(path).convert("RGB")
        pixels = np.asarray(image).transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255
        output = requests[image.size].infer(pixels, share_inputs=True, share_outputs=True)[0][0]
        return output[:, output[4:].max(0) > 0.25]

    return lambda paths: list(map(detect, paths))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("yolo", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--images", type=int, default=48)
    args = parser.parse_args()
    tune_allocator()
    samples = partition(read_corpus(args.data), ["train"]).held_out
    paths = [
        str(s.image) for s in subsample([s for s in samples if s.size_wh in SIZES_WH], args.images)
    ]
    works = {
        f"YOLO11{size}{', int8' * int8}": yolo(args.yolo, size, int8)
        for size in "lsn"
        for int8 in (False, True)
    }
    for model in args.models:
        name, _, precision = model.partition(":")
        folder, _, revision = name.partition("@")
        detector = hf_iod.load(folder, revision=revision or None, precision=precision or None)
        works[f"{model}, one by one"] = lambda paths, detect=detector: list(map(detect, paths))
        works[f"{model}, a folder"] = partial(hf_iod.predict, detector)
    seconds = stock.taking_turns(list(works.values()), paths, max(len(paths) // 4, 1))
    print(f"{torch.get_num_threads()} threads, {'with' if has_bf16() else 'without'} bf16")
    for title, taken in zip(works, seconds, strict=True):
        print(f"{title}: {1000 * taken:.1f} ms a picture")
    for title, source in (("first detection", paths[0]), ("a wrong path", "nowhere.jpg")):
        command = [Path(sys.executable).with_name("hf-iod"), "predict", args.models[0], source]
        taken = stock.seconds(partial(subprocess.run, command, capture_output=True))
        print(f"from the command to {title}: {taken:.1f} s")


if __name__ == "__main__":
    main()
