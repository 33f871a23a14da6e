"""Images at a URL."""

import re
import time
from typing import Any
from urllib.parse import unquote

from hf_iod.errors import DatasetError, first_line

MAX_DOWNLOAD_BYTES = 200 * 10**6
MAX_DOWNLOAD_SECONDS, _SILENT_SECONDS = 120, 30
_MOVING = re.compile("video/|multipart/x-mixed-replace|application/(x-|vnd.apple.)mpegurl", re.I)


class NotAPicture(DatasetError):
    """The server says that it is a video or a stream."""


class Download:
    """An image source: the bytes at a URL, fetched when they are first asked for."""

    def __init__(self, url: str, timeout: float | None = None, **request: Any) -> None:
        """`request` has further arguments for httpx."""
        self.url, self._timeout, self._content = url, timeout or MAX_DOWNLOAD_SECONDS, b""
        self._request: dict[str, Any] = {
            "follow_redirects": True,
            "headers": {"User-Agent": "hf-iod"},
        } | request

    def __call__(self) -> bytes:
        try:
            self._content = self._content or self._fetched()
        except DatasetError:
            raise
        except Exception as error:  # those of sockets, HTTP and bad addresses share no base
            raise DatasetError(f"{self}: could not be fetched ({first_line(error)})") from None
        return self._content

    def _fetched(self) -> bytes:
        import httpx  # slow to import

        content, end = bytearray(), time.monotonic() + self._timeout
        silence = min(self._timeout, _SILENT_SECONDS)
        with httpx.stream("GET", self.url, timeout=silence, **self._request) as response:
            if not response.is_success:
                raise DatasetError(f"{self}: could not be fetched (status {response.status_code})")
            if _MOVING.match(response.headers.get("Content-Type", "")):
                raise NotAPicture(f"{self}: a video or a stream, not a picture")
            for part in response.iter_bytes():
                content += part
                if len(content) > MAX_DOWNLOAD_BYTES:
                    raise DatasetError(
                        f"{self}: over the limit of {MAX_DOWNLOAD_BYTES // 10**6} MB"
                    )
                if time.monotonic() > end:
                    raise DatasetError(f"{self}: not fetched within {self._timeout:g} seconds")
        return bytes(content)

    def __str__(self) -> str:
        return without_password(self.url)


def is_url(source: Any) -> bool:
    return isinstance(source, str) and bool(re.match("https?://", source, re.IGNORECASE))


def without_password(url: str) -> str:
    """As results and messages show it. A camera's address often holds its password."""
    url = re.sub(r"(?<=://)[^/?#]*@", "", url, count=1)
    return re.sub(r"(?i)\b(password|passwd|pwd)=[^&/]*", r"\1=", url)


def path_of(url: str) -> str:
    return unquote(re.split("[?#]", url)[0].partition("://")[2].partition("/")[2])
