"""What the HTML reports share. Each is one page that needs no other file."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from PIL import Image

from hf_iod.data.records import Sample
from hf_iod.display.pictures import draw_boxes
from hf_iod.media.images import load_image

COLOURS = {"correct": (60, 200, 90), "missed": (255, 200, 0), "false": (255, 105, 180)}
_CROP_SIDE = 220

Drawn = tuple[str, str, Any]  # a key of COLOURS, a caption and the corners


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = Environment(loader=PackageLoader("hf_iod.display", "templates"), autoescape=True)
    environment.filters["percent"] = lambda value: "-" if value is None else f"{value:.1f}"
    page = environment.get_template(template).render(colours=COLOURS, **values)
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


def name_of(sample: Sample) -> str:
    return Path(str(sample.image)).name


def crop_uri(sample: Sample, kind: str, box_xyxy: Any) -> str:
    """One box, with some of what lies around it."""
    x0, y0, x1, y1 = box_xyxy
    margin = max(x1 - x0, y1 - y0, 16) / 2
    left, top = int(max(x0 - margin, 0)), int(max(y0 - margin, 0))
    right, bottom = min(x1 + margin, sample.size_wh[0]), min(y1 + margin, sample.size_wh[1])
    crop = load_image(sample.image).crop((left, top, right, bottom))
    return picture_uri(crop, [(kind, "", (x0 - left, y0 - top, x1 - left, y1 - top))], _CROP_SIDE)


def picture_uri(image: Image.Image, boxes: list[Drawn], side: int) -> str:
    scale = side / max(image.size)
    scaled = image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
    moved = [(kind, caption, [value * scale for value in box]) for kind, caption, box in boxes]
    draw_boxes(scaled, moved, COLOURS.__getitem__).save(content := io.BytesIO(), "JPEG", quality=85)
    return _uri("jpeg", content)


def figure_uri(figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="png")
    return _uri("png", content)


def _uri(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getbuffer()).decode()}"
