"""Pictures and JSON in requests. Nothing in one is ever taken for a path or an address."""

import base64
import json
import re
from dataclasses import dataclass
from typing import Any

from hf_iod.errors import DatasetError


@dataclass(frozen=True)
class Upload:
    """An image source."""

    content: bytes

    def __call__(self) -> bytes:
        return self.content

    def __str__(self) -> str:
        return "the request's picture"


def json_object(body: bytes) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(body), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise DatasetError("The body is not a JSON object.")


def from_base64(text: Any) -> Upload:
    """Plain, or as a data URL."""
    try:
        digits = "".join(re.sub(r"^data:[^,]*;base64,", "", text).split())
        return Upload(base64.b64decode(digits, validate=True))
    except (TypeError, ValueError):
        raise DatasetError(
            "`inputs` must be a picture in base64. This service reads no path and fetches no URL."
        ) from None
