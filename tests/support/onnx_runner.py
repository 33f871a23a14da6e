"""Runs an exported model as a user would, in a process that cannot import torch or hf_iod."""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules.update(dict.fromkeys(("torch", "hf_iod", "transformers", "openvino_telemetry")))

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
from PIL import Image  # noqa: E402

file, runtime, *paths = sys.argv[1:]
session, outputs_named = onnxruntime.InferenceSession(file), ["boxes", "scores", "labels"]
names, results = json.loads(session.get_modelmeta().custom_metadata_map["names"]), []


def detect(image):
    if session.get_inputs()[0].type == "tensor(float)":  # of a fixed size
        image = image.transpose(2, 0, 1)[None].astype(np.float32, order="C")
    if runtime == "opencv":
        import cv2

        (network := cv2.dnn.readNetFromONNX(file)).setInput(image)
        return network.forward(outputs_named)
    if runtime == "openvino":
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32"}
        return openvino.Core().compile_model(file, "CPU", settings)(image).to_tuple()
    return session.run(outputs_named, {"image": image})


for path in paths:
    outputs = detect(np.asarray(Image.open(path)))
    detections = [
        {
            "label": names[label],
            "score": score,
            "box": dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)),
        }
        for box, score, label in zip(*(each.tolist() for each in outputs), strict=True)
        if score
    ]
    results.append({"image": path, "detections": detections})
print(json.dumps(results))
