"""Runs an exported model as a user would, in a process that cannot import torch or hf_iod."""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules.update(dict.fromkeys(("torch", "hf_iod", "transformers")))

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
from PIL import Image  # noqa: E402

session = onnxruntime.InferenceSession(sys.argv[1])
names, results = json.loads(session.get_modelmeta().custom_metadata_map["names"]), []
for path in sys.argv[2:]:
    outputs = session.run(["boxes", "scores", "labels"], {"image": np.asarray(Image.open(path))})
    detections = [
        {
            "label": names[label],
            "score": score,
            "box": dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)),
        }
        for box, score, label in zip(*(each.tolist() for each in outputs), strict=True)
    ]
    results.append({"image": path, "detections": detections})
print(json.dumps(results))
