"""The metrics as `evaluate` modules: pass one of these paths to `evaluate.load`."""

from pathlib import Path

VOC_AP = str(Path(__file__).with_name("voc_ap.py"))
COCO_AP = str(Path(__file__).with_name("coco_ap.py"))
