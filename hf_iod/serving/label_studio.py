"""Label Studio's side of things: its labelling config, its images, and its form of a box."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx
from lxml import etree

from hf_iod.detections import Detections
from hf_iod.errors import DatasetError, first_line
from hf_iod.media.downloads import Download
from hf_iod.media.images import ImageSource
from hf_iod.serving.bodies import from_base64
from hf_iod.serving.options import LABEL_STUDIO_KEY_VARIABLE


@dataclass(frozen=True)
class Control:
    """A `RectangleLabels` tag, and the image that it is for."""

    name: str
    image_name: str
    image_key: str  # in a task's data
    labels: dict[str, str]  # by the model's names, in lower case

    def results(self, found: Detections, size_wh: tuple[int, int]) -> list[dict[str, Any]]:
        """Without the classes that the project has no label for."""
        percents, (width, height) = (100 * found.boxes_xyxy / (size_wh * 2)).tolist(), size_wh
        return [
            {
                "type": "rectanglelabels",
                "from_name": self.name,
                "to_name": self.image_name,
                "original_width": width,
                "original_height": height,
                "score": score,
                "value": {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0, "rotation": 0}
                | {"rectanglelabels": [self.labels[name.casefold()]]},
            }
            for name, score, (x0, y0, x1, y1) in zip(
                found.labels, found.scores.tolist(), percents, strict=True
            )
            if name.casefold() in self.labels
        ]


def controls_in(config: Any) -> list[Control]:
    try:
        parser = etree.XMLParser(resolve_entities=False, no_network=True)
        root = etree.fromstring(str(config).encode(errors="replace"), parser)
    except etree.XMLSyntaxError as error:
        raise DatasetError(f"The labelling config is not XML ({first_line(error)}).") from None
    images = {tag.get("name"): tag.get("value", "").lstrip("$") for tag in root.iter("Image")}
    controls = []
    for tag in (tag for tag in root.iter("RectangleLabels") if tag.get("toName") in images):
        labels = {
            name.strip().casefold(): label.get("alias") or label.get("value", "")
            for label in tag.iter("Label")
            for name in (label.get("value", ""), *label.get("predicted_values", "").split(","))
        }
        controls.append(
            Control(tag.get("name"), tag.get("toName"), images[tag.get("toName")], labels)
        )
    if not controls:
        raise DatasetError("The labelling config needs a RectangleLabels tag on an Image.")
    return controls


class Images:
    """Fetches from the one address that the service's owner gave, and follows no redirect."""

    def __init__(self, address: str | None, key: str | None) -> None:
        self._address, self._key = address and f"{address.rstrip('/')}/", key
        self.offered_key: str | None = None  # by Label Studio, when it connects

    def source_of(self, written: Any) -> ImageSource:
        if str(written).startswith("data:"):
            return from_base64(written)
        if not self._address:
            raise DatasetError("To fetch a task's image, start `serve` with --label-studio URL.")
        try:
            url = urljoin(self._address, str(written))
            is_ours = urlsplit(url)[:2] == urlsplit(self._address)[:2]
        except ValueError:
            is_ours = False
        if not is_ours:
            raise DatasetError("A task's image is not at the address of --label-studio.")
        return Download(url, follow_redirects=False, headers=self._authorization())

    def _authorization(self) -> dict[str, str]:
        """A personal access token is a JWT, which is traded for a short-lived one."""
        key = self._key or self.offered_key
        if not key or key.count(".") != 2:
            return {"Authorization": f"Token {key}"} if key else {}
        try:
            answer = httpx.post(f"{self._address}api/token/refresh", json={"refresh": key})
            return {"Authorization": f"Bearer {answer.raise_for_status().json()['access']}"}
        except (httpx.HTTPError, ValueError, KeyError) as error:
            message = (
                f"Label Studio did not take {LABEL_STUDIO_KEY_VARIABLE} ({first_line(error)})."
            )
            raise DatasetError(message) from None
